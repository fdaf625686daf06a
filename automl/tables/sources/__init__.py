"""Where raw columns come from: text files, workbooks, Parquet, ARFF, frames and OpenML."""
