#pragma once

// The whole public API. The headers under shoal/privacy/ can also be used without LibTorch.

#include "shoal/batch_memory_manager.h"
#include "shoal/clipping.h"
#include "shoal/engine.h"
#include "shoal/mechanism.h"
#include "shoal/model.h"
#include "shoal/optimizer.h"
#include "shoal/partition.h"
#include "shoal/privacy/accounting.h"
#include "shoal/privacy/audit.h"
#include "shoal/privacy/errors.h"
#include "shoal/privacy/key.h"
#include "shoal/privacy/ledger.h"
#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"
#include "shoal/privacy/sampler.h"
#include "shoal/privacy/sampling.h"
#include "shoal/privacy/shard.h"
#include "shoal/replicas.h"
#include "shoal/statistics.h"
#include "shoal/world.h"
