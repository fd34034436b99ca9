# Reaches `crunch` in each way that Perl has. Usage: scenes.pl MILLISECONDS SCENE...
use strict;
use warnings;
use utf8;
use feature qw(lexical_subs);
use List::Util ();
use Sub::Util ();
use Time::HiRes ();

sub crunch {
    my $total = 0;
    $total += $_ for 1 .. 20000;    # crunching
    return $total;
}

package Tied {
    sub TIESCALAR { return bless [$_[1]] }
    sub FETCH     { return $_[0][0]->() }
}

package Price {
    use overload '+' => sub { main::crunch() };
    sub AUTOLOAD { return main::crunch() }
    sub DESTROY  { }
}

package Guard {
    sub DESTROY { main::crunch() }
}

sub by_price { return crunch() }
sub größe    { return 計算() }
sub 計算     { return crunch() }

sub after_eval {
    eval { die "caught\n" };
    return my @sorted = sort by_price 1, 2;
}

sub sort_block { my @sorted = sort { crunch() <=> 0 } 1, 2 }
sub sort_call  { my @sorted = sort { crunch() } 1, 2 }
sub sort_sub   { my @sorted = sort by_price 1, 2 }
sub sort_only  { my @sorted = sort { $a % 7 <=> $b % 7 } 1 .. 5000 }
sub tie_fetch  { tie my $tied, 'Tied', \&crunch; my $value = $tied }
sub tie_eval   { tie my $tied, 'Tied', \&after_eval; my $value = $tied }
sub overloaded { my $sum = bless([], 'Price') + 1 }
sub autoloaded { Price->missing }
sub destroyed  { my $guard = bless [], 'Guard'; undef $guard }
sub signalled  { local $SIG{USR1} = \&by_price; kill USR1 => $$; return 1 }
sub warned     { local $SIG{__WARN__} = \&by_price; warn "hooked\n" }
sub callback   { List::Util::first { crunch() } 1 }
sub evaluated  { eval { for (1) { eval 'crunch()' } } }
sub compiled   { eval 'BEGIN { crunch() }' }
sub matched    { 'a' =~ /a(?{ crunch() })/ }
sub jumped     { jump() }
sub jump       { goto &by_price }
sub unicode    { größe() }

sub lexical {
    my sub hidden { return crunch() }
    return hidden();    # calling
}

sub required {
    delete $INC{'./part.pl'};
    require './part.pl';
}

format NOTHING =
@*
crunch()
.
sub formatted { open NOTHING, '>', '/dev/null'; write NOTHING }

sub first_leaf { return crunch() }
sub other_leaf { return crunch() }

# Code that is freed at once, so that the next takes its place.
sub define {
    my ($name) = @_;
    eval "sub Brief::$name { main::${name}_leaf() } Brief::$name(); delete \$Brief::{$name}";
}
sub redefined { define($_) for 'first', 'other' }

sub renamed {
    for my $name ('first', 'other') {
        my $leaf = main->can("${name}_leaf");
        Sub::Util::set_subname("Brief::$name", sub { $leaf->() })->();
    }
}

sub repeat {
    my ($ms, $scene) = @_;
    my $clock = Time::HiRes::CLOCK_THREAD_CPUTIME_ID();
    my $end   = Time::HiRes::clock_gettime($clock) + $ms / 1000;
    $scene->() while Time::HiRes::clock_gettime($clock) < $end;
}

my ($ms, @scenes) = @ARGV;
open my $part, '>', 'part.pl' or die;
print $part "\nmain::crunch();\n";
close $part;
print "ready\n";
STDOUT->flush;
<STDIN>;

for my $scene (@scenes) {
    if ($scene eq 'threads') {
        require threads;
        $_->join for map { threads->create(\&repeat, $ms, $_) } \&first_leaf, \&other_leaf;
    } elsif ($scene eq 'brief_threads') {
        require threads;
        for my $name (('first', 'other') x 4) {
            threads->create(\&repeat, $ms / 8, sub { define($name) })->join;
        }
    } elsif ($scene eq 'workers') {
        fork or repeat($ms, $_), exit for \&first_leaf, \&other_leaf;
        1 while wait > 0;
    } elsif ($scene eq 'sleepers') {
        require threads;
        threads->create(sub { my @sorted = sort { sleep 1000 } 1, 2 });
        tie my $tied, 'Tied', sub { sleep 1000 };
        my $value = $tied;
    } elsif ($scene eq 'ended') {
        eval 'END { repeat($ms, \&by_price) }';
    } elsif ($scene eq 'deferred') {
        repeat($ms, eval 'use experimental "defer"; sub deferred { defer { crunch() } 1 } \&deferred');
    } elsif ($scene eq 'method') {
        repeat($ms, eval 'use experimental "class"; class Cart { method sum { main::crunch() } }'
            . 'sub method_of { Cart->new->sum } \&method_of');
    } else {
        repeat($ms, main->can($scene));
    }
}

sub generated {
    my $unused = 1;
#line 700 "page.html"
    return crunch();
}
