# What every reference file uses.
#
# A method's file defines `check(data, options, fit)`, and may set `max_rows`: past that many distinct
# observations both sides fit the same seeded sample.
#   data     a vector for each role; `frequency` is always there; `covariates` is a list of numeric terms
#   options  the method's options, defaults filled in; an option that is None is NULL
#   fit      Python's answer: `parameters` and `se` (named lists), `log_likelihood`, `status`, `curves`,
#            `prior` (`family`, `weight` and the family's fields), `se_power`, `se_unit`, and `columns`: each
#            row's results as published or, for a learned prior, with plug-in intervals
# `check` makes one or more `against()` calls. The verdicts are reached in Python.

findings <- new.env()

record <- function(...) {
  findings$rows[[length(findings$rows) + 1]] <- list(reference = findings$reference, ...)
}

# Run the comparisons in `body` under the name of the R function that they rest on.
# If R stops, that is recorded, and the other references still run.
against <- function(reference, body) {
  outer <- findings$reference
  on.exit(findings$reference <- outer)
  findings$reference <- reference
  first <- length(findings$rows)
  warned <- character()
  started <- proc.time()[["elapsed"]]
  tryCatch(
    withCallingHandlers(utils::capture.output(invisible(body)), warning = function(w) {
      warned <<- union(warned, conditionMessage(w))
      invokeRestart("muffleWarning")
    }, message = function(m) invokeRestart("muffleMessage")),
    packageNotFoundError = function(e) not_run("fit", conditionMessage(e)),
    error = function(e) record(kind = "r_failed", quantity = "fit", note = conditionMessage(e))
  )
  for (i in seq_len(length(findings$rows) - first) + first) {
    if (!is.null(findings$rows[[i]]$seconds)) next # an inner call has timed it
    findings$rows[[i]]$seconds <- proc.time()[["elapsed"]] - started
    findings$rows[[i]]$warnings <- paste(utils::head(warned, 3), collapse = "; ")
  }
}

# The two sides agree if no element of |python - r| / scale is above the tolerance.
# `scale` is one number or one for each element; the default makes the difference relative.
agree <- function(quantity, python, r, tolerance, reason, scale = abs(r), note = NULL) {
  record(
    kind = "agree", quantity = quantity, python = as.double(python), r = as.double(r),
    scale = as.double(scale), tolerance = tolerance, reason = reason, note = note
  )
}

# Python's optimum must be no lower than R's. Score both here, in R, with one function.
no_worse <- function(quantity, python, r, tolerance, reason) {
  record(
    kind = "no_worse", quantity = quantity, python = as.double(python), r = as.double(r),
    scale = 1, tolerance = tolerance, reason = reason
  )
}

not_run <- function(quantity, why) record(kind = "not_run", quantity = quantity, note = why)

# One element for each unit, for packages that take no weights.
expand <- function(x, data) rep(x, data$frequency)

# log of a (a + 1) ... (a + x - 1) / a^x. R's lbeta keeps its digits for a huge a, where lgamma does not.
log_rising <- function(a, x) ifelse(x > 0, lgamma(pmax(x, 1)) - lbeta(a, pmax(x, 1)) - x * log(a), 0)

keep_rows <- function(data, rows) rapply(data, function(values) values[rows], how = "replace")

versions_behind <- function(reference) {
  packages <- intersect(regmatches(reference, gregexpr("[[:alnum:].]+(?=::)", reference, perl = TRUE))[[1]], loadedNamespaces())
  paste(c(paste("R", getRversion()), paste(packages, vapply(packages, getNamespaceVersion, ""))), collapse = ", ")
}
