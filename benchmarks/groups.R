# Times a data.table loop over groups for shapes_groups.py:  Rscript groups.R lm|rlm FILE
# Prints its best time in seconds, then the mean over the groups of each coefficient, intercept first.
library(data.table)
args <- commandArgs(TRUE)
fit <- switch(args[1], "lm" = stats::lm, "rlm" = MASS::rlm)
table <- fread(args[2])

one_group <- function(rows) {
  found <- coef(summary(fit(y ~ ., rows)))
  list(term = seq_len(nrow(found)), estimate = found[, 1], error = found[, 2])
}

times <- c()
while (length(times) < 5 && sum(times) < 5) {
  start <- Sys.time()
  fits <- suppressWarnings(table[, one_group(.SD), by = group])
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), sprintf("%.15g", fits[, mean(estimate), by = term]$V1), "\n")
