-- Makes the standard library safe. No hook fires inside a C function, so those that can loop for
-- long on little memory are written again here, where each step counts.

local search = ...
local error, getmetatable, pcall, rawget, select = error, getmetatable, pcall, rawget, select
local setmetatable, tostring, type = setmetatable, tostring, type
local concat, pack, sort, unpack = table.concat, table.pack, table.sort, table.unpack
local rep, sub, tointeger, ceil = string.rep, string.sub, math.tointeger, math.ceil

collectgarbage, dofile, load, loadfile, print, warn, string.dump = nil
getmetatable("").__metatable = false

local function bad(number, name, problem)
  error("bad argument #" .. number .. " to '" .. name .. "' (" .. problem .. ")")
end

local function text(value, number, name)
  local kind = type(value)
  if kind == "string" then return value end
  return kind == "number" and tostring(value) or bad(number, name, "string expected, got " .. kind)
end

local function whole(value, number, name)
  return tointeger(value) or bad(number, name, "integer expected, got " .. type(value))
end

local function length(list, name)
  return type(list) == "table" and #list or bad(1, name, "table expected, got " .. type(list))
end

-- Lua runs finalizers with hooks off, and also the handler of an error that a hook has raised.
function _G.setmetatable(object, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("__gc is not allowed") end
  return setmetatable(object, meta)
end

local function handle(handler, ok, ...)
  if ok then return true, ... end
  return false, (handler(...))
end

function xpcall(work, handler, ...)
  return handle(handler, pcall(work, ...))
end

local function move(source, first, last, to, target)
  target = target or source
  local shift = to - first
  if shift > 0 and source == target then
    for at = last, first, -1 do target[at + shift] = source[at] end
  else
    for at = first, last do target[at + shift] = source[at] end
  end
  return target
end
table.move = move

function table.insert(list, ...)
  local after, count, at, value = length(list, "insert") + 1, select("#", ...), ...
  if count == 1 then
    list[after] = at
    return
  end
  if count ~= 2 then error("wrong number of arguments to 'insert'") end
  at = whole(at, 2, "insert")
  if at < 1 or at > after then bad(2, "insert", "position out of bounds") end
  move(list, at, after - 1, at + 1)[at] = value
end

function table.remove(list, at)
  local last = length(list, "remove")
  at = whole(at or last, 2, "remove")
  if at ~= last and (at < 1 or at > last + 1) then bad(2, "remove", "position out of bounds") end
  local value = list[at]
  move(list, at + 1, last, at)[at > last and at or last] = nil
  return value
end

-- The same items with no metatable, and the range.
local function plain(list, first, last, name)
  first, last = first or 1, last or length(list, name)
  return getmetatable(list) == nil and list or move(list, first, last, first, {}), first, last
end

function table.concat(list, separator, first, last)
  list, first, last = plain(list, first, last, "concat")
  return concat(list, separator, first, last)
end

function table.unpack(list, first, last)
  return unpack(plain(list, first, last, "unpack"))
end

local function less(a, b) return a < b end

function table.sort(list, before)
  sort(list, before or less)
end

function string.rep(piece, count, separator)
  return piece == "" and (separator or "") == "" and "" or rep(piece, count, separator)
end

-- `search` returns where a match starts and ends, and its captures.
local function captures(subject, first, last, ...)
  if ... then return ... end
  return first and sub(subject, first, last)
end

function string.find(subject, pattern, from, is_plain)
  subject, pattern = text(subject, 1, "find"), text(pattern, 2, "find")
  return search(subject, pattern, whole(from or 1, 3, "find"), is_plain and true, true)
end

function string.match(subject, pattern, from)
  subject, pattern = text(subject, 1, "match"), text(pattern, 2, "match")
  return captures(subject, search(subject, pattern, whole(from or 1, 3, "match"), false, true))
end

function string.gmatch(subject, pattern, from)
  subject, pattern, from = text(subject, 1, "gmatch"), text(pattern, 2, "gmatch"), whole(from or 1, 3, "gmatch")
  local before
  local function advance(first, last, ...)
    if first then from, before = last + 1, last end
    return captures(subject, first, last, ...)
  end
  return function() return advance(search(subject, pattern, from, false, false, before)) end
end

local function expand(template, matched, found)
  local parts, from = {}, 1
  while true do
    local at = search(template, "%", from, true)
    parts[#parts + 1] = sub(template, from, at and at - 1)
    if not at then return concat(parts) end
    local mark = sub(template, at + 1, at + 1)
    local index = tointeger(mark)
    parts[#parts + 1] = mark == "%" and mark or index == 0 and matched or index and found[index]
      or error("invalid use of '%" .. mark .. "' in replacement string")
    from = at + 2
  end
end

function string.gsub(subject, pattern, with, most)
  subject, pattern = text(subject, 1, "gsub"), text(pattern, 2, "gsub")
  local kind, parts, count, from, before = type(with), {}, 0, 1, nil
  if kind ~= "table" and kind ~= "function" then with = text(with, 3, "gsub") end
  most = whole(most or #subject + 1, 4, "gsub")
  if sub(pattern, 1, 1) == "^" and most > 1 then most = 1 end
  while count < most do
    local match = pack(search(subject, pattern, from, false, true, before))
    local first, last = match[1], match[2]
    if not first then break end
    local matched, found, value = sub(subject, first, last), { captures(subject, unpack(match)) }, nil
    if kind == "table" then
      value = with[found[1]]
    elseif kind == "function" then
      value = with(unpack(found))
    else
      value = expand(with, matched, found)
    end
    count = count + 1
    parts[count] = sub(subject, from, first - 1) .. (value or matched)
    from, before = last + 1, last
  end
  return concat(parts) .. sub(subject, from), count
end

function mean(list)
  local count, sum = length(list, "mean"), 0
  for at = 1, count do sum = sum + list[at] end
  return count > 0 and sum / count or nil
end

function percentile(list, percent)
  local count = length(list, "percentile")
  if type(percent) ~= "number" or not (percent >= 0 and percent <= 100) then
    bad(2, "percentile", "number from 0 to 100 expected")
  end
  local sorted = move(list, 1, count, 1, {})
  sort(sorted, less)
  return sorted[percent > 0 and ceil(count * percent / 100) or 1]
end
