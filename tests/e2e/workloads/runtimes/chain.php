<?php
// Known call chains. Usage: chain.php MODE,... MILLISECONDS [DEPTH].
// It starts when it has read a line, and ends when it has read another.
namespace App;

function crunch($turns)
{
    $total = 0;
    $turn = 0;
    while (++$turn < $turns) $total += $turn & 7; // crunching
    return $total;
}

function first_leaf()
{
    return crunch(20000) + 1;
}

function other_leaf()
{
    return crunch(20000) + 1;
}

function inner_steps()
{
    yield crunch(100000);
}

function middle_steps()
{
    yield from inner_steps(); // delegating
    yield 1;
}

function outer_steps()
{
    yield from middle_steps();
}

trait Counting
{
    public static function größe()
    {
        return crunch(100000) + 1;
    }
}

class Receipt
{
    public function __destruct()
    {
        crunch(100000);
    }
}

class Shop
{
    use Counting;

    public function work()
    {
        return crunch(100000) + 1; // working
    }

    public function descend($depth)
    {
        return ($depth > 1 ? $this->descend($depth - 1) : $this->work()) + 1;
    }

    public function callback()
    {
        array_map(function ($turns) { return crunch($turns) + 1; }, [100000]);
    }

    public function anonymous()
    {
        (new class {
            public function __call($name, $arguments) { return crunch(100000) + 1; }
        })->missing();
    }

    public function destroy()
    {
        new Receipt();
    }

    public function generate()
    {
        foreach (outer_steps() as $step);
    }

    public function fiber()
    {
        $fiber = new \Fiber(function () {
            \Fiber::suspend();
            crunch(200000);
        });
        $fiber->start();
        $fiber->resume();
    }

    public function load()
    {
        include __DIR__ . '/included.php';
    }

    // Code that is freed at once, so that the next takes its place.
    public function churn()
    {
        foreach (['first', 'other'] as $index => $name)
            eval(str_repeat("\n", $index) . "\\App\\{$name}_leaf();");
    }

    public function digest()
    {
        return md5(str_repeat('x', 300000));
    }

    // PCRE has a JIT of its own, whose code is no call of the VM.
    public function match()
    {
        static $text;
        $text = $text ?? str_repeat('ab cd ', 30000) . '1';
        preg_replace_callback('/(?:\w\w )\d/', function () { return crunch(100000); }, $text);
    }

    public function nap()
    {
        echo "napping\n";
        while (true)
            usleep(20000);
    }

    public function hang()
    {
        echo "hanging\n";
        sleep(1000); // hanging
    }
}

function cpu_ms()
{
    $usage = getrusage();
    return ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']) * 1e3 +
        ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e3;
}

// Methods that each call the next, and which six classes in six files take turns at.
function make_levels($depth)
{
    $next = '$shop->work()';
    $classes = [];
    for ($level = 1; $level <= $depth; $level++) {
        $class = 'Levels' . intdiv($level, 3) % 6;
        $classes[$class][] = "static function level_$level(\$shop) { return $next + 1; }\n";
        $next = "$class::level_$level(\$shop)";
    }
    foreach ($classes as $class => $methods) {
        file_put_contents("/tmp/$class.php", "<?php class $class {\n" . implode($methods) . '}');
        require "/tmp/$class.php";
    }
    return explode('(', $next)[0];
}

function outer($mode, $ms, $depth, $top_level)
{
    $shop = new Shop();
    for ($end = cpu_ms() + $ms; cpu_ms() < $end;)
        for ($turn = 0; $turn < 10; $turn++)
            $top_level ? $top_level($shop) : $shop->$mode($depth);
}

$depth = (int)($argv[3] ?? 0);
$top_level = $argv[1] == 'deep' ? make_levels($depth) : null;
echo "ready\n";
fgets(STDIN);
foreach (explode(',', $argv[1]) as $mode)
    outer($mode, (int)$argv[2], $depth, $top_level);
echo "done\n";
fgets(STDIN);
