// Makes the runtime drop the event of a method, and then tell of nothing more on that thread.
// Usage: Flood late MILLISECONDS. It takes each step when it has read a line.
using System;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

static class Flood
{
    const MethodImplOptions Optimised =
        MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;
    static readonly Action[] kept = new Action[4000];
    static long sink;

    // Each method's name is in two events, as UTF-16. The short ones fill what the long ones leave.
    static void Fill()
    {
        for (int i = 0; i < kept.Length; i++)
        {
            var method = new DynamicMethod(new string('m', i < 1000 ? 8000 : 1), null, null);
            method.GetILGenerator().Emit(OpCodes.Ret);
            kept[i] = method.CreateDelegate<Action>();
            kept[i]();
        }
    }

    [MethodImpl(Optimised)]
    static void Early(int turns)
    {
        for (int turn = 0; turn < turns; turn++) sink += turn ^ sink;
    }

    [MethodImpl(Optimised)]
    static void Late(int turns)
    {
        for (int turn = 0; turn < turns; turn++) sink -= turn ^ sink;
    }

    static void Step(string done)
    {
        Console.WriteLine(done);
        Console.ReadLine();
    }

    static void Main(string[] arguments)
    {
        int turns = int.Parse(arguments[1]) * 1000000;
        Step("ready");
        Early(turns);
        Step("warm");
        Fill();
        Late(1);
        Step("filled");
        Late(turns);
        Step("done");
    }
}
