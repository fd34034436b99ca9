<?php
// A page that uses real libraries. With ?oracle it answers with Excimer's stacks, root first.
require '/usr/share/php/PhpParser/autoload.php';
require '/usr/share/php/League/CommonMark/autoload.php';

function format_code()
{
    $lexer = new PhpParser\Lexer();
    $source = file_get_contents('/usr/share/php/League/CommonMark/Parser/Cursor.php');
    $tree = (new PhpParser\Parser\Php7($lexer))->parse($source);
    $traverser = new PhpParser\NodeTraverser();
    $traverser->addVisitor(new PhpParser\NodeVisitor\NameResolver());
    return (new PhpParser\PrettyPrinter\Standard())->prettyPrintFile($traverser->traverse($tree));
}

function render_text()
{
    $converter = new League\CommonMark\GithubFlavoredMarkdownConverter();
    return $converter->convert(file_get_contents(__DIR__ . '/page.md'));
}

function serve()
{
    for ($turn = 0; $turn < 4; $turn++)
        format_code();
    render_text();
}

function name_of($frame)
{
    return (isset($frame['class']) ? "$frame[class]::" : '') . ($frame['function'] ?? '');
}

if (!isset($_GET['oracle'])) {
    serve();
    exit('[]');
}
$profiler = new ExcimerProfiler();
$profiler->setEventType(EXCIMER_CPU);
$profiler->setPeriod(0.004);
$profiler->start();
serve();
$profiler->stop();
$stacks = [];
foreach ($profiler->getLog() as $entry)
    $stacks[] = array_reverse(array_map('name_of', $entry->getTrace()));
echo json_encode($stacks);
