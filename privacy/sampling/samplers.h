#pragma once

// The definition of every alternative of Sampling, as visit_definition() needs them.
#include "privacy/sampling/balls_in_bins.h"
#include "privacy/sampling/fixed_size.h"
#include "privacy/sampling/poisson.h"
#include "privacy/sampling/shuffle.h"
#include "privacy/sampling/truncated_poisson.h"
