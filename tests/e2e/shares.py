"""
Judges the profile of a real program: how much of it is whole and named, and whether its functions
have the shares that an independent profiler gives them. A stack is a list of names, root first.
"""
import math
import re
from collections import Counter

from traces import describe

# A correct profile is further off than this many standard errors about once in 30 million checks.
DEVIATIONS = 5.5
_MARK = re.compile(r"_\[[ij]\]$")
_UNNAMED = re.compile(r"\+0x[0-9a-f]+(_\[[ij]\])?$")


def runtime_names(stack):
    """The interpreted, compiled and inlined frames of one of our stacks, without their marks."""
    return [_MARK.sub("", name) for name in stack if _MARK.search(name)]


def expect_whole_and_named(stacks, whole=0.99, named=0.99, at_least=500):
    """Returns both shares. A frame in anonymous memory counts as a runtime's, and as unnamed."""
    assert len(stacks) >= at_least, f"only {len(stacks)} stacks"
    broken = [";".join(stack) for stack in stacks if stack and stack[0].startswith("[incomplete")]
    assert len(broken) <= (1 - whole) * len(stacks), (
        f"{len(broken)} of {len(stacks)} stacks are incomplete:\n{describe(broken)}")
    frames = [name for stack in stacks for name in stack
              if _MARK.search(name) or name.startswith("[anon")]
    unnamed = [name for name in frames if _UNNAMED.search(name) or name.startswith("[anon")]
    assert frames, f"no stack has a runtime's frame:\n{describe(map(';'.join, stacks))}"
    assert len(unnamed) <= (1 - named) * len(frames), (
        f"{len(unnamed)} of {len(frames)} frames are unnamed:\n{describe(unnamed)}")
    return 1 - len(broken) / len(stacks), 1 - len(unnamed) / len(frames)


def totals(stacks):
    """In how many of the stacks each function is."""
    return Counter(name for stack in stacks for name in set(stack))


def expect_same_shares(ours, theirs, functions=None, slack=0.0, least_share=0.05):
    """
    Compares total shares in two lists of stacks that spell names alike, best from one run. Without
    `functions`, it takes each that has `least_share` in theirs. `slack` is for a bias that the
    other profiler is known to have. Returns {function: (our share, their share)}.
    """
    assert min(len(ours), len(theirs)) >= 200, f"only {len(ours)} and {len(theirs)} stacks"
    our_totals, their_totals = totals(ours), totals(theirs)
    if functions is None:
        functions = [name for name, n in their_totals.items() if n >= least_share * len(theirs)]
    assert functions and all(their_totals[name] for name in functions), their_totals.most_common(20)
    shares = {name: (our_totals[name] / len(ours), their_totals[name] / len(theirs))
              for name in functions}
    # On this scale the error is the same at every share, and near to normal even close to 0 and 1.
    bound = DEVIATIONS * math.sqrt(1 / len(ours) + 1 / len(theirs)) / 2

    def differs(pair):
        low, high = sorted(pair)
        return math.asin(math.sqrt(max(high - slack, low))) - math.asin(math.sqrt(low)) > bound

    wrong = [f"{name}: {pair[0]:.1%} against {pair[1]:.1%}"
             for name, pair in shares.items() if differs(pair)]
    assert not wrong, f"of {len(ours)} and {len(theirs)} stacks:\n" + "\n".join(wrong)
    return shares
