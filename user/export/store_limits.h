/* What Pyroscope takes by default (its pkg/validation), which is less than other stores do. */
#pragma once

#include "base/text.h"

/* Of a profile. The size, uncompressed and with labels, is the burst of its rate limit. */
#define STORE_MAX_SIZE (2 * MIB)
#define STORE_MAX_SAMPLES 16000
#define STORE_MAX_DEPTH 1000

/* Of a series. Lengths are in bytes. */
#define STORE_MAX_LABELS 30
#define STORE_MAX_LABEL_KEY 1024
#define STORE_MAX_LABEL_VALUE 2048

/* From a profile's start to its arrival. */
#define STORE_MAX_AGE (3600 * NS_PER_SECOND)
