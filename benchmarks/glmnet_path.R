# Writes glmnet's standardized coefficients at given fractions of its first penalty: DIRECTORY FAMILY ALPHA
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
read_matrix <- function(name) as.matrix(read.table(file.path(arguments[1], name)))
x <- read_matrix("x.txt")
y <- read_matrix("y.txt")
y <- if (arguments[2] == "cox") survival::Surv(y[, 2], y[, 1]) else y[, 1]
fit_path <- function(...) glmnet(x, y, arguments[2], alpha = as.numeric(arguments[3]), ...)
beta <- fit_path(lambda = fit_path()$lambda[1] * read_matrix("ratios.txt")[, 1], thresh = 1e-11, maxit = 1e8)$beta
if (is.list(beta)) beta <- do.call(rbind, beta)
write.table(t(as.matrix(beta)), file.path(arguments[1], "beta.txt"), row.names = FALSE, col.names = FALSE)
