"""Text processing with no dependency on storage or a chat platform."""
