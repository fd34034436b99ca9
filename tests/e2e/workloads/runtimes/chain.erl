%% Known call chains. Usage: erl -noshell -run chain main MODE MILLISECONDS [DEPTH].
%% It starts when it has read a line, and ends when it has read another.
%% Each call is followed by an addition, since a tail call would leave no frame.
-module(chain).
-export([main/1]).

used() -> element(1, statistics(runtime)).

crunch(0, Sum) -> Sum;
crunch(Turns, Sum) -> crunch(Turns - 1, (Sum + (Turns bxor Sum)) band 16#ffffff).

work() -> crunch(5000000, 0) + 1.

descend(0) -> work() + 1;
descend(Depth) -> descend(Depth - 1) + 1.

%% Most of its time goes to a function of the emulator, which runs on the scheduler's stack.
digest(Data) -> byte_size(erlang:md5(Data)) + 1.

outer(Mode, End, Depth) ->
    Sum = case Mode of
              "work" -> work();
              "deep" -> descend(Depth);
              "digest" -> digest(<<0:8000000>>)
          end,
    case used() < End of
        true -> outer(Mode, End, Depth);
        false -> Sum
    end.

main([Mode, Milliseconds]) -> main([Mode, Milliseconds, "0"]);
main([Mode, Milliseconds, Depth]) ->
    io:format("ready~n"),
    io:get_line(""),
    outer(Mode, used() + list_to_integer(Milliseconds), list_to_integer(Depth)),
    io:format("done~n"),
    io:get_line(""),
    halt().
