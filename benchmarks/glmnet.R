# Prints the CPU seconds of cv.glmnet with its defaults. Arguments: a folder written by default.py, and the family.
suppressMessages({library(glmnet); library(Matrix)})
arguments <- commandArgs(TRUE)
numbers <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
shape <- numbers("shape")
x <- if (file.exists(file.path(arguments[1], "indptr"))) {
  sparseMatrix(i = numbers("indices"), p = numbers("indptr"), x = numbers("data"), dims = shape, index1 = FALSE)
} else {
  matrix(numbers("columns"), shape[1])
}
y <- if (arguments[2] == "cox") cbind(time = numbers("y"), status = numbers("event")) else numbers("y")
set.seed(0)
once <- function() system.time(suppressWarnings(cv.glmnet(x, y, family = arguments[2])))[["user.self"]]
first <- once()
cat(if (first < 2) min(first, once()) else first)
