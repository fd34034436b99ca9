// Makes, runs and frees methods whose frames differ in size, so that they take each other's place.
// Usage: Reuse reuse ROUNDS. It starts when it has read a line, and ends when it has read another.
using System;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

public static class Reuse
{
    const MethodImplOptions Optimised =
        MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;

    [MethodImpl(Optimised)]
    public static void Touch(ref long local) => local++;

    [MethodImpl(Optimised)]
    public static void Crunch(ref long sum)
    {
        for (int turn = 0; turn < 30000000; turn++) sum += turn ^ sum;
    }

    [MethodImpl(Optimised)]
    static void Round(int locals)
    {
        var method = new DynamicMethod("Made", null, null, typeof(Reuse).Module);
        ILGenerator code = method.GetILGenerator();
        for (int i = 1; i <= locals; i++)
        {
            code.Emit(OpCodes.Ldloca, code.DeclareLocal(typeof(long)));
            code.Emit(OpCodes.Call, typeof(Reuse).GetMethod(i < locals ? "Touch" : "Crunch"));
        }
        code.Emit(OpCodes.Ret);
        method.CreateDelegate<Action>()();
    }

    static void Main(string[] arguments)
    {
        Console.WriteLine("ready");
        Console.ReadLine();
        for (int round = 0; round < int.Parse(arguments[1]); round++)
        {
            Round(1 + round * 2 % 7);
            // One finalizer frees what the next one frees the code of.
            for (int i = 0; i < 3; i++)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }
        Console.WriteLine("done");
        Console.ReadLine();
    }
}
