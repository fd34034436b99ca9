// Known call chains. Usage: Chain MODE MILLISECONDS [DEPTH].
// It starts when it has read a line, and ends when it has read another.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

static class Chain
{
    const MethodImplOptions Optimised =
        MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;
    static long sink;

    static double Used() => Process.GetCurrentProcess().TotalProcessorTime.TotalMilliseconds;

    [MethodImpl(Optimised)]
    static long Crunch(int turns)
    {
        long sum = sink;
        for (int turn = 0; turn < turns; turn++) sum += turn ^ sum;
        return sum;
    }

    // These two are small enough for the JIT to give them no frame pointer.
    [MethodImpl(Optimised)]
    static long Thin(int turns) => Crunch(turns) + 1;

    [MethodImpl(Optimised)]
    static long Work() => Thin(100000000) + 1;

    [MethodImpl(Optimised)]
    static long Descend(int depth) => (depth > 1 ? Descend(depth - 1) : Work()) + 1;

    // The library's precompiled code calls back.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Sort()
    {
        Array.Sort(new object[] { 1, 2 }, Compare);
        return 0;
    }

    [MethodImpl(Optimised)]
    static int Compare(object left, object right) => (int)Crunch(100000000) | 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Nap()
    {
        Console.WriteLine("napping");
        for (;;) Thread.Sleep(20);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Outer(string mode, int ms, int depth)
    {
        for (double end = Used() + ms; Used() < end;)
            sink += mode switch
            {
                "work" => Work(),
                "deep" => Descend(depth),
                "sort" => Sort(),
                _ => Nap(),
            };
    }

    static void Main(string[] arguments)
    {
        Used();
        Console.WriteLine("ready");
        Console.ReadLine();
        Outer(arguments[0], int.Parse(arguments[1]),
              arguments.Length > 2 ? int.Parse(arguments[2]) : 0);
        Console.WriteLine("done");
        Console.ReadLine();
    }
}
