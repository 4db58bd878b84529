"""Logs that are tables with named columns, in CSV and Parquet files."""
