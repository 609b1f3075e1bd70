"""S3 as a destination."""
