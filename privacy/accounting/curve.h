#pragma once

#include "privacy/accounting/workload.h"

namespace shoal::accounting {

struct Figure {
  double epsilon;
  Accountant accountant;
};

// What PrivacyCurve::epsilon() returns at a resolution of 1.
Figure epsilon_of(const Workload& workload, Accountant accountant, double delta, double resolution);

// How far below its target a calibrated epsilon may lie, as a share of it.
inline constexpr double kCalibrationTolerance = 1e-4;

struct Calibration {
  double factor;
  Figure figure;
};

// calibrate(), with the epsilon that it verified.
Calibration calibrated(const Workload& workload, Accountant accountant, double epsilon,
                       double delta);

// Each throws std::invalid_argument.
void require_delta(double delta);
void require_applies(Accountant accountant, const Workload& workload);

}  // namespace shoal::accounting
