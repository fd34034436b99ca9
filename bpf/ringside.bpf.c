/* The one BPF object. Each event source is a header, so that all share the maps of state.h. */
#include "hotplug.h"
#include "identify.h"
#include "lifecycle.h"
#include "listing.h"
#include "names.h"
#include "sample.h"
#include "waits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
