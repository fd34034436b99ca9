/*
 * The one BPF object. Its parts are headers, so that all share the maps of core/.
 *
 * It is compiled twice, with the same programs and maps: for the full tier, and with RS_BASIC for
 * kernels before 6.1. Those refuse a newer instruction even where it would never run.
 */
#include "core/arguments.h"
#include "core/hotplug.h"
#include "core/identify.h"
#include "core/lifecycle.h"
#include "core/listing.h"
#include "core/names.h"
#include "core/switches.h"
#include "sources/registry.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
