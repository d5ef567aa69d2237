# Times one R peer for speed.py:  Rscript peers.R PEER FILE [ROWS COLUMNS]
# Prints its best time in seconds, then its coefficients, intercept first.
args <- commandArgs(TRUE)
peer <- args[1]
set.seed(1)

if (peer == "fread + rlm") {
  table <- as.matrix(data.table::fread(args[2]))
  last <- ncol(table)
  cat(0, sprintf("%.15g", coef(MASS::rlm(cbind(1, table[, -last]), table[, last]))), "\n")
  quit()
}

shape <- as.integer(args[3:4])
table <- matrix(readBin(args[2], "double", prod(shape)), shape[1])
y <- table[, shape[2]]
x <- table[, -shape[2], drop = FALSE]
x1 <- cbind(1, x)
for (package in c("MASS", "robustbase", "quantreg", "glmnet")) loadNamespace(package)
control <- robustbase::lmrob.control()

fit <- switch(peer,
  "rlm" = function() coef(MASS::rlm(x1, y)),
  "lmrob" = function() coef(robustbase::lmrob.fit(x1, y, control)),
  "ltsReg" = function() coef(robustbase::ltsReg(x, y, mcd = FALSE)),
  "rq" = function() coef(quantreg::rq.fit(x1, y, method = if (nrow(x) > 10000) "pfn" else "fn")),
  "cv.glmnet" = function() as.numeric(coef(glmnet::cv.glmnet(x, y, nfolds = 5), s = "lambda.min")),
  "lmrob loop" = function() {
    groups <- split(data.frame(x[, -1], y = y), x[, 1])
    rowMeans(sapply(groups, function(rows) coef(robustbase::lmrob(y ~ ., rows))))
  }
)

times <- c()
while (length(times) < 5 && sum(times) < 2) {
  start <- Sys.time()
  coefficients <- suppressWarnings(fit())
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), sprintf("%.15g", coefficients), "\n")
