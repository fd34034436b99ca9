# Known call chains. Usage: chain.pl MODE MILLISECONDS [DEPTH].
# It starts when it has read a line, and ends when it has read another.
use strict;
use warnings;
no warnings 'recursion';

package Shop;

sub crunch {
    my $total = 0;
    $total += $_ for 1 .. $_[0];    # crunching
    return $total;
}

sub work {
    return crunch(100000);    # working
}

# Each level is a sub of its own, as in a real program.
sub deep {
    my ($depth) = @_;
    my $next = 'work';
    for my $level (1 .. $depth) {
        eval "sub level$level { $next() } 1" or die $@;
        $next = "level$level";
    }
    return Shop->can($next);
}

sub nap {
    print "napping\n";
    select undef, undef, undef, 0.02 while 1;
}

package main;

sub spent {
    my ($user, $system) = times;
    return 1000 * ($user + $system);
}

sub outer {
    my ($mode, $ms) = @_;
    my $end = spent() + $ms;
    $mode->() while spent() < $end;
}

my ($mode, $ms, $depth) = @ARGV;
my $start = $mode eq 'deep' ? Shop::deep($depth) : Shop->can($mode);
$| = 1;
print "ready\n";
<STDIN>;
outer($start, $ms);
print "done\n";
<STDIN>;
