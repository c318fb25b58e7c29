#pragma once

#include <vector>

#include "privacy/accounting/workload.h"

// The Renyi accountant (Mironov, Talwar and Zhang, 2019), searched over all real orders.
namespace shoal::accounting {

bool rdp_applies(const Workload& workload);

class RdpBound {
 public:
  // Needs rdp_applies().
  RdpBound(const Workload& workload, double resolution);

  double epsilon(double delta) const;
  double delta(double epsilon) const;

 private:
  struct Steps {
    double rate;
    double shift;  // in deviations of the noise
    double count;
  };

  // (order - 1) times the divergence of the whole workload, for the order 1 + tilt.
  double log_moment(double tilt) const;

  std::vector<Steps> sampled_;
  double mu_ = 0;  // of the unamplified steps
};

}  // namespace shoal::accounting
