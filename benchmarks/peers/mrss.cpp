// The mixed-response state-space model for TMB: diagonal dynamics, equally long subjects,
// and the states as random effects. Rows are sorted by subject, then time.
#include <TMB.hpp>

enum Family { gaussian, bernoulli, poisson };

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_MATRIX(y);           // row x outcome
  DATA_MATRIX(x);           // row x covariate
  DATA_MATRIX(gate);        // row x state
  DATA_IVECTOR(family);
  DATA_INTEGER(times);
  DATA_INTEGER(known_start);  // if so, the caller maps each subject's first states to constants
  PARAMETER_MATRIX(beta);      // covariate x outcome
  PARAMETER_MATRIX(loadings);  // state x outcome
  PARAMETER_VECTOR(log_variance);
  PARAMETER_VECTOR(transition);
  PARAMETER_VECTOR(drift);
  PARAMETER_VECTOR(log_noise);
  PARAMETER_VECTOR(log_initial_variance);
  PARAMETER_MATRIX(states);  // row x state

  vector<Type> sd = exp(log_variance / Type(2));
  vector<Type> noise_sd = exp(log_noise / Type(2));
  vector<Type> initial_sd = exp(log_initial_variance / Type(2));
  matrix<Type> gated = states.array() * gate.array();
  matrix<Type> signal = x * beta + gated * loadings;

  Type loglik = 0;
  for (int row = 0; row < y.rows(); row++) {
    for (int k = 0; k < states.cols(); k++) {
      if (row % times > 0)
        loglik += dnorm(states(row, k), transition(k) * states(row - 1, k) + drift(k), noise_sd(k), true);
      else if (!known_start)
        loglik += dnorm(states(row, k), Type(0), initial_sd(k), true);
    }
    for (int j = 0; j < y.cols(); j++) {
      Type value = y(row, j), theta = signal(row, j);
      if (family(j) == gaussian) loglik += dnorm(value, theta, sd(j), true);
      if (family(j) == bernoulli) loglik += dbinom_robust(value, Type(1), theta, true);
      if (family(j) == poisson) loglik += value * theta - exp(theta) - lgamma(value + Type(1));
    }
  }
  return -loglik;
}
