#pragma once

// The exact curve of a Gaussian mechanism whose sensitivity is `mu` deviations of its noise.
namespace shoal::accounting {

double gaussian_epsilon(double mu, double delta);
double gaussian_delta(double mu, double epsilon);

}  // namespace shoal::accounting
