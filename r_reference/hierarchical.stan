// The Poisson-gamma model as it is usually written, with a rate for each unit.
data {
  int<lower=1> n;
  array[n] int<lower=0> count;
  vector<lower=0>[n] exposure;
}
parameters {
  real<lower=0, upper=10> shape;
  real<lower=0, upper=10> rate;
  vector<lower=0>[n] theta;
}
model {
  theta ~ gamma(shape, rate);
  count ~ poisson(theta .* exposure);
}
