# shellcheck shell=bash
# Completion for ringside, for use with bash-completion. Commands and options come from --help.

_ringside_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

# Offers the words as the last item of a list with commas.
_ringside_offer_list() {
    local last=${cur##*,}
    mapfile -t COMPREPLY < <(compgen -P "${cur%"$last"}" -W "$1" -- "$last")
}

# Prints a line for each option of a command: its spellings, and then any =VALUE.
_ringside_options() {
    "${words[0]/#\~/$HOME}" "$@" --help 2>/dev/null |
        sed -En 's/^  (-[^-], |    )--/\1--/; T; s/^ *//; s/  .*//; s/, / /g
                 s/^((-[^ ]+ ?)+).*/\1/; p'
}

# Succeeds if the word is an option that takes a value, and sets `value` to that value's name.
_ringside_takes_value() {
    local line
    while read -r line; do
        if [[ $1 == -* && $line == *=* && " ${line//=/ } " == *" $1 "* ]]; then
            value=${line##*=}
            return 0
        fi
    done <<<"$options"
    return 1
}

_ringside_value() {
    case $prev in
    --push-format) _ringside_offer 'pyroscope otlp' && return ;;
    --socket) _filedir && return ;;
    --name | --push-tenant | --pod | --namespace | --node) return ;;
    esac
    case $1 in
    FORMAT) _ringside_offer 'html pprof otlp perfetto folded perf-script go-pgo llvm-sample' ;;
    PROTOCOL) _ringside_offer 'pyroscope otlp' ;;
    MEASURE) _ringside_offer 'cpu off-cpu wall' ;;
    WHOSE) _ringside_offer 'all threads tasks' ;;
    GROUPS) _ringside_offer_list 'tasks frames labels' ;;
    MODE) _ringside_offer 'auto user fp' ;;
    EVENT)
        _ringside_offer_list 'cpu-clock page-faults minor-faults major-faults cycles instructions
                              cache-references cache-misses branches branch-misses ref-cycles'
        ;;
    WHICH) _ringside_offer 'all user runtime' ;;
    KEY*)
        _ringside_offer_list 'function module thread process command container pod line waker label'
        ;;
    PID*) _ringside_offer_list "$(cd /proc && echo [0-9]*)" ;;
    NAME) mapfile -t COMPREPLY < <(compgen -u -- "$cur") ;;
    DIR | FOLDER | PATH) _filedir -d ;;
    FILE | OUT) _filedir ;;
    esac
}

# Succeeds if the word at this index is neither an option nor an option's value.
_ringside_is_operand() {
    [[ ${words[$1]} != -* ]] && ! _ringside_takes_value "${words[$1 - 1]}"
}

# Offers the recordings of the daemon that this command line would reach.
_ringside_offer_recordings() {
    local i socket=()
    for ((i = 2; i < ${#words[@]}; i++)); do
        [[ ${words[i]} == --socket=* ]] && socket=("${words[i]}")
        [[ ${words[i]} == --socket ]] && socket=("${words[@]:i:2}")
    done
    _ringside_offer "$("${words[0]/#\~/$HOME}" ctl "${socket[@]}" --timeout=1s status --json \
        2>/dev/null | grep -Eo '"name": ?"[A-Za-z0-9_-]+"' | cut -d '"' -f 4)"
}

# What follows ctl: a verb, and for most verbs the name of a recording.
_ringside_ctl_operand() {
    local verbs
    verbs=$("${words[0]/#\~/$HOME}" ctl --help 2>/dev/null | grep -E '^  [a-z]+ .*  [A-Z]')
    if ((${#operands[@]} == 0)); then
        _ringside_offer "$(cut -d ' ' -f 3 <<<"$verbs")"
    elif ((${#operands[@]} == 1)) && [[ ${operands[0]} != start ]] &&
        grep -Eq "^  ${operands[0]} +NAME " <<<"$verbs"; then
        _ringside_offer_recordings
    fi
}

_ringside() {
    local cur prev words cword split options value i operands=()
    _init_completion -s || return
    if ((cword == 1)) || [[ ${words[1]} == help ]]; then
        _ringside_offer "--help --version $("${words[0]/#\~/$HOME}" --help 2>/dev/null |
            sed -En 's/^  ([a-z]+)  .*/\1/p')"
        return
    fi
    options=$(_ringside_options "${words[1]}")

    # From the command to record on, the words are that command's.
    if [[ ${words[1]} == record ]]; then
        for ((i = 2; i <= cword; i++)); do
            if [[ ${words[i - 1]} == -- ]] || _ringside_is_operand "$i"; then
                _command_offset "$(_ringside_offset "$i")"
                return
            fi
        done
    elif [[ ${words[1]} == ctl ]]; then
        for ((i = 2; i < cword; i++)); do
            if [[ ${words[i]} == -- && ${operands[0]-} == start ]]; then
                _command_offset "$(_ringside_offset $((i + 1)))"
                return
            elif _ringside_is_operand "$i"; then
                ((${#operands[@]})) || options=$(_ringside_options ctl "${words[i]}")
                operands+=("${words[i]}")
            fi
        done
    fi

    if _ringside_takes_value "$prev"; then
        _ringside_value "$value"
    elif [[ $split == true ]]; then
        return
    elif [[ $cur == -* ]]; then
        _ringside_offer "$(grep -Eo -- '--[a-z-]+' <<<"$options")"
    elif [[ ${words[1]} == ctl ]]; then
        _ringside_ctl_operand
    else
        _filedir
    fi
}

# Where one of `words` is in COMP_WORDS, in which --option=value is three words.
_ringside_offset() {
    local word piece=0 joined
    for word in "${words[@]:0:$1}"; do
        joined=${COMP_WORDS[piece++]}
        while ((${#joined} < ${#word} && piece < COMP_CWORD)); do
            joined+=${COMP_WORDS[piece++]}
        done
    done
    echo "$piece"
}

complete -F _ringside ringside
