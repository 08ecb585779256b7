# Stan's answer to both daily sales studies. Runs in the environment of environment-stan.yml.
# Usage: Rscript hierarchical_stan.R MODEL.stan OUT.csv

paths <- commandArgs(trailingOnly = TRUE)
makevars <- tempfile()
writeLines("CXX17FLAGS += -DTBB_INTERFACE_NEW", makevars) # conda-forge's TBB is newer than StanHeaders'
Sys.setenv(R_MAKEVARS_USER = makevars)
model <- rstan::stan_model(paths[1])

study <- function(name, count, exposure) {
  data <- list(n = length(count), count = as.array(count), exposure = as.array(exposure))
  fit <- rstan::sampling(model, data, pars = c("shape", "rate"), chains = 2, cores = 2, iter = 1500, warmup = 500, seed = 1, refresh = 0)
  seconds <- sum(rstan::get_elapsed_time(fit)[, "sample"])
  summary <- rstan::summary(fit, pars = c("shape", "rate"))$summary
  data.frame(study = name, parameter = rownames(summary), summary, seconds)
}

set.seed(1)
sales <- rpois(5000, rgamma(5000, 5, 1))
write.csv(rbind(study("each day", sales, rep(1, 5000)), study("one unit", 25250, 5000)), paths[2], row.names = FALSE)
