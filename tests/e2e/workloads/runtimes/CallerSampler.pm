# Samples the program that loads it with Perl's own `caller`. Its `exit` writes callers.txt.
package CallerSampler;
use strict;
use warnings;
use Time::HiRes ();

my @stacks;

sub sample {
    my @names;
    for (my $level = 1; my @frame = caller $level; $level++) {
        unshift @names, $frame[3];
    }
    push @stacks, "@names\n";
    Time::HiRes::ualarm(500 + int rand 1000);
}

INIT {
    $SIG{ALRM} = \&sample;
    Time::HiRes::ualarm(1000);
}

# An END block would be too late: by then Perl has given SIGALRM its default action, which kills.
*CORE::GLOBAL::exit = sub {
    $SIG{ALRM} = 'IGNORE';
    Time::HiRes::ualarm(0);
    open my $out, '>', 'callers.txt' or die;
    print $out @stacks;
    close $out or die;
    CORE::exit $_[0];
};

1;
