/* What each kind of store is sent. No state. */
#pragma once

#include "export/samples.h"
#include "push/curl.h"

/* Fails unless it is an http or https URL with no password in it. */
int push_check_url(const char *url, struct error *error);

/* How long each profile is to be, in nanoseconds, if the user asks for this. */
uint64_t push_profile_length(uint64_t asked);

/* Whether a store of this kind is sent a measure. */
bool push_has_measure(enum push_format format, const struct measure *measure);

/* About what a sample adds to a profile in pprof, apart from the names that it shares. */
size_t push_sample_size(const struct samples *samples, const struct sample *sample);

/*
 * Makes the request for some samples of one group, in the measure of their job. Returns the size
 * that Pyroscope would count against its limits, or -ENOMEM.
 */
ssize_t push_make_request(struct push_exchange *exchange, const struct push_options *options,
                          const struct samples *samples, struct samples_range range);
