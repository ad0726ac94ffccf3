//! What nodes publish of themselves.
