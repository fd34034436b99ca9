// A known await chain. Usage: Awaits MODE MILLISECONDS.
// It starts when it has read a line, and ends when it has read another.
using System;
using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Awaits
{
    static long sink;

    static double Used() => Process.GetCurrentProcess().TotalProcessorTime.TotalMilliseconds;

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static void Crunch(int turns)
    {
        long sum = sink;
        for (int turn = 0; turn < turns; turn++) sum += turn ^ sum;
        sink = sum;
    }

    // After its await, a thread's own stack shows only the timer and this method.
    static async Task Query()
    {
        await Task.Delay(5);
        Crunch(50000000);
    }

    static async Task<int> Load()
    {
        await Query();
        return 1;
    }

    static async Task Handle()
    {
        sink += await Load();
    }

    static async Task Serve(int ms)
    {
        for (double end = Used() + ms; Used() < end;) await Handle();
    }

    static bool IsListenedTo()
    {
        foreach (EventSource source in EventSource.GetSources())
            if (source.Name == "System.Threading.Tasks.TplEventSource" && source.IsEnabled()) return true;
        return false;
    }

    static void Main(string[] arguments)
    {
        Serve(1).Wait();
        Console.WriteLine("ready");
        Console.ReadLine();
        // A call that began before the recorder's session would have no name.
        for (int turn = 0; turn < 1000 && !IsListenedTo(); turn++) Thread.Sleep(10);
        Serve(int.Parse(arguments[1])).Wait();
        Console.WriteLine("done");
        Console.ReadLine();
    }
}
