# Usage: Rscript praznik.R CODES ROWS PICKS CRITERION...
# CODES holds one byte a cell, column by column; the last column is the class.
# Prints, a line each: the criterion, its least CPU seconds, and its picks counted from 0.
args <- commandArgs(TRUE)
cells <- matrix(as.integer(readBin(args[1], "raw", file.size(args[1]))), as.integer(args[2]))
columns <- lapply(seq_len(ncol(cells)), function(j) {
  structure(cells[, j] + 1L, levels = as.character(0:max(cells[, j])), class = "factor")
})
y <- columns[[length(columns)]]
X <- list2DF(setNames(columns[-length(columns)], seq_len(length(columns) - 1)))
for (name in args[-(1:3)]) {
  select <- getExportedValue("praznik", name)
  times <- c()
  for (attempt in 1:2) {
    times[attempt] <- sum(system.time(found <- select(X, y, as.integer(args[3]), threads = 1))[1:2])
  }
  cat(name, min(times), found$selection - 1, "\n")
}
