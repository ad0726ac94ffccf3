//! Scripts in Lua.
