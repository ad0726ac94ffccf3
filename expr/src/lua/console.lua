-- The console's side of its functions, and how it shows values.

local functions, as_data = ...
local concat, sort, format, match = table.concat, table.sort, string.format, string.match
local ipairs, next, pack, tostring, type = ipairs, next, table.pack, tostring, type
local WIDTH = 100
local host

for _, name in ipairs(functions) do
  _G[name] = function(...) return host(name, ...) end
end

local function before(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  if type(a) == "number" then return a < b end
  return tostring(a) < tostring(b)
end

-- As it would be typed, on one line if it fits. `within` has the tables that it is a part of.
local function show(value, indent, within)
  if type(value) == "string" then return (format("%q", value):gsub("\\\n", "\\n")) end
  if type(value) ~= "table" then return tostring(value) end
  if within[value] then return "{...}" end
  within[value] = true
  local keys, parts, inner = {}, {}, indent .. "  "
  for key in next, value do keys[#keys + 1] = key end
  sort(keys, before)
  for at, key in ipairs(keys) do
    local is_name = type(key) == "string" and match(key, "^[%a_][%w_]*$")
    local label = key == at and "" or is_name and key .. " = " or "[" .. show(key, inner, within) .. "] = "
    parts[at] = label .. show(value[key], inner, within)
  end
  within[value] = nil
  local line = "{" .. concat(parts, ", ") .. "}"
  if #indent + #line <= WIDTH then return line end
  return "{\n" .. inner .. concat(parts, ",\n" .. inner) .. "\n" .. indent .. "}"
end

local function print(...)
  local values = pack(...)
  for at = 1, values.n do
    values[at] = type(values[at]) == "string" and values[at] or show(values[at], "", {})
  end
  host("print", concat(values, "\t"))
end
_G.print = print

local function report(...)
  local values = pack(...)
  if not as_data and values.n > 0 then return print(...) end
  for at = 1, values.n do host("result", values[at]) end
end

return function(current, chunk)
  host = current
  report(chunk())
end
