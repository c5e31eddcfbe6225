# Writes edgeR's and DESeq2's results for DIRECTORY/counts.txt (samples x genes) and groups.txt.
suppressMessages({library(edgeR); library(DESeq2)})
directory <- commandArgs(TRUE)[1]
read_matrix <- function(name) as.matrix(read.table(file.path(directory, name)))
write_matrix <- function(values, name) write.table(values, file.path(directory, name), row.names = FALSE, col.names = FALSE)
counts <- t(read_matrix("counts.txt"))
write_matrix(calcNormFactors(counts), "tmm.txt")
write_matrix(calcNormFactors(cbind(read_matrix("reference.txt"), counts), refColumn = 1)[-1], "tmm-pooled.txt")
write_matrix(as.integer(filterByExpr(counts, group = read_matrix("groups.txt")[, 1])), "filter.txt")
write_matrix(t(vst(counts, nsub = min(1000, sum(rowMeans(counts) > 20)))), "vst.txt")
