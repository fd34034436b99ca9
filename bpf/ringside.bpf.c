/*
 * The one BPF object. Each event source is a header, so that all share the maps of state.h.
 *
 * It is compiled twice, with the same programs and maps: for the full tier, and with RS_BASIC for
 * kernels before 6.1. Those refuse a newer instruction even where it would never run.
 */
#include "hotplug.h"
#include "identify.h"
#include "lifecycle.h"
#include "listing.h"
#include "names.h"
#include "sample.h"
#include "switches.h"
#include "waits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
