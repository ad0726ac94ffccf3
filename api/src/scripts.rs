//! Loads and lists the administrators' Lua scripts.
