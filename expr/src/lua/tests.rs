use std::time::Duration;

use xjob_schemas::{Attribute, Attributes};

use super::meter::Limits;
use super::sandbox::Sandbox;
use super::*;

fn sandbox(steps: u64, cpu_ms: u64) -> Sandbox {
    Sandbox::new(Limits { steps, cpu: Duration::from_millis(cpu_ms), bytes: 4 << 20 }).unwrap()
}

fn failure(sandbox: &Sandbox, code: &str) -> String {
    let outcome = sandbox.run(&[], &mut 0, || sandbox.compile(code)?.call::<Datum>(()));
    outcome.expect_err(code).to_string()
}

#[test]
fn whatever_is_endless_runs_out_of_steps() {
    let sandbox = sandbox(50_000, 60_000);
    let prelude = "local function spin() while true do end end
        local huge = setmetatable({}, {__len = function() return 1 << 30 end, __index = rawlen, __newindex = rawlen})\n";
    for code in [
        "spin()",
        "::again:: goto again",
        "local function f() return f() end f()",
        "while true do pcall(spin) end",
        "local t = {} setmetatable(t, {__call = t}) while true do pcall(t) end",
        "return pcall(spin)",
        "while true do xpcall(spin, spin) end",
        "local o = {} setmetatable(o, {__close = function() local a <close>, _ = o; local b <close> = o; spin() end}) local c <close> = o spin()",
        "error(setmetatable({}, {__tostring = spin}))",
        "table.move({}, 1, 1 << 60, 2)",
        "table.insert(huge, 1, 1)",
        "table.remove(huge, 1)",
        "table.sort(huge)",
        "table.sort(huge, rawequal)",
        "table.concat(huge)",
        "table.unpack(huge)",
        "while true do (''):rep(1 << 60) end",
        "('a'):rep(40):find(('a?'):rep(40) .. ('a'):rep(40) .. 'b')",
        "('a'):rep(5000):match('.-.-.-.-b')",
        "('a'):rep(5000):gsub('a*a*a*b', '')",
        "for _ in ('('):rep(50000):gmatch('%b()') do end",
        "('a'):rep(500000):find(('a'):rep(9000) .. 'b', 1, true)",
        "local t = {} for _ = 1, 30 do t = {t, t} end return t",
    ] {
        let failure = failure(&sandbox, &format!("{prelude}do local _; end; {code}"));
        assert!(failure.ends_with("it took more than 50000 steps"), "{code}: {failure}");
    }
    assert_eq!(failure(&sandbox, "\nwhile true do end"), "line 2: it took more than 50000 steps");
}

#[test]
fn slow_steps_and_memory_have_limits_too() {
    let sandbox = sandbox(u64::MAX, 50);
    let slow = "local s = ('a'):rep(1 << 20) while true do local _ = s:upper() end";
    assert_eq!(failure(&sandbox, slow), "line 1: it took more than 50ms of CPU time");
    let sandbox = self::sandbox(u64::MAX, 60_000);
    for code in ["string.rep('a', 1 << 30)", "local t = {} while true do t = {t} end"] {
        assert_eq!(failure(&sandbox, code), "it took more than 4 MiB of memory");
    }
}

#[test]
fn nothing_leads_out_and_errors_name_their_line() {
    let sandbox = sandbox(50_000, 60_000);
    let outside =
        "error(tostring(io or os or package or require or debug or load or loadfile or dofile
        or coroutine or collectgarbage or string.dump or print or getmetatable('')), 0)";
    for (code, expected) in [
        (outside, "line 1: false"),
        ("\nsetmetatable({}, {__gc = true})", "line 2: __gc is not allowed"),
        ("\n\nerror('one\\ntwo')", "line 3: one two"),
        ("\nlocal _ = ('a'):find('[a')", "line 2: malformed pattern (missing ']')"),
        (
            "\nstring.match(nil, '')",
            "line 2: bad argument #1 to 'match' (string expected, got nil)",
        ),
    ] {
        assert_eq!(failure(&sandbox, code), expected);
    }
}

#[test]
fn the_rewritten_functions_agree_with_luas_own() {
    let code = r#"
        local results, seed = {}, 1
        local function pick(list) seed = (seed * 1103515245 + 12345) % (1 << 31) return list[(seed >> 8) % #list + 1] end
        local function some(list) local text = '' for _ = 1, pick{0, 1, 2, 3, 4, 6} do text = text .. pick(list) end return text end
        local function note(...) local line = '' for at = 1, select('#', ...) do line = line .. '|' .. tostring((select(at, ...))) end results[#results + 1] = line end
        local items = {'a', 'b?', '.', '.-', 'a*', '%d+', '%S', '[a-b]', '[^%s(]*', '[]a-]', '(a+)', '(.)%1', '()', '%b()', '%f[%w]', '%(', '(%a(.?))', ' '}
        for _ = 1, 3000 do
            local s, p, from = some{'a', 'aa', 'b', '1', ' ', '(', ')', '^', ']'}, pick{'', '', '^'} .. some(items) .. pick{'', '', '$'}, pick{1, 1, 2, 0, -2, 9}
            note(s, p, from, s:find(p, from))
            note(s:find(some{'a', '('}, from, true))
            note(s:match(p, from))
            for a, b in s:gmatch(p, from) do note(a, b) end
            note(s:gsub(p, pick{'<%0%%>', '%1', '', {a = 'A'}, function(a, b) return b end}, pick{1, 99}))
            local list = {3, 1, 2}
            note(pcall(table.insert, list, pick{0, 1, 3, 4, 5}, 7) and table.concat(list))
            note(pcall(table.remove, list, pick{0, 1, 3, 4, 5}) and table.concat(list))
            note(table.unpack(table.move(list, 1, pick{0, 2}, pick{1, 2}), 1, 4))
        end
        return results"#;
    let sandbox = sandbox(u64::MAX, 60_000);
    let ours = sandbox.run(&[], &mut 0, || sandbox.compile(code)?.call::<Vec<String>>(())).unwrap();
    let theirs: Vec<String> = mlua::Lua::new().load(code).call(()).unwrap();
    for (at, (ours, own)) in ours.iter().zip(&theirs).enumerate() {
        assert_eq!(ours, own, "{:?}", &theirs[at.saturating_sub(8)..at]);
    }
    assert_eq!(ours.len(), theirs.len());
}

#[test]
fn malformed_code_is_refused_with_line_and_column() {
    let deep = format!("x = {}1", "(".repeat(5000));
    for (source, expected) in [
        ("x = 1\ny = = 2", "line 2, column 5: unexpected symbol near '='"),
        ("\u{feff}x = 'é' .. ) ", "line 1, column 12: unexpected symbol near ')'"),
        ("#!/bin/lua\r\nf(x))))\r\n", "line 2, column 5: unexpected symbol near ')'"),
        ("if x != 1 then end", "line 1, column 6: 'then' expected near '!'"),
        ("x = “a”", "line 1, column 5: unexpected symbol near '“'"),
        ("x = 'open\ny = 1", "line 1, column 5: unfinished string near ''open'"),
        (
            "function f()\n  return 1\n",
            "line 2, column 11: 'end' expected (to close 'function' at line 1) near <eof>",
        ),
    ] {
        assert_eq!(check(source).unwrap_err().to_string(), expected);
    }
    assert!(check(&deep).unwrap_err().to_string().ends_with(": it is nested too deeply"));
    assert!(check("\x1bLuaT").is_err() && check(&" ".repeat(SOURCE_BYTES + 1)).is_err());
}

#[test]
fn a_policy_reads_attributes_in_any_case_and_must_return_a_rank() {
    let node = Attributes::from([("Heat".into(), Attribute::Integer(7))]);
    let job = Attributes::from([("Owner".into(), Attribute::Text("ana".into()))]);
    let rank = |code: &str| {
        let policy = Policy::new(&format!("function rank(node, job) {code} end"), &mut 0).unwrap();
        policy.rank(&node, &job, &mut 0).map_err(|failure| failure.to_string())
    };
    assert_eq!(rank("return job.owner == 'ana' and -node.HEAT"), Ok(Some(-7.0)));
    assert_eq!((rank("return false"), rank("return node.other")), (Ok(None), Ok(Some(0.0))));
    assert_eq!(rank("return 0/0"), Err("`rank` must return a number or false, not NaN".into()));
    assert_eq!(rank("node.heat = 1"), Err("line 1: attributes cannot be set".into()));
}

#[test]
fn what_a_sensor_returns_is_named_and_bounded() {
    let sense = |code: &str| {
        let sensor = Sensor::new(&format!("function sense() return {code} end")).unwrap();
        sensor.sense("s", &Attributes::new(), |path| Ok(Some(path.into())))
    };
    assert_eq!(sense("tonumber(read('12\\n'))"), Ok(vec![("s".into(), Attribute::Integer(12))]));
    assert_eq!(sense("{a = true, b = 0/0}"), Ok(vec![("s_a".into(), Attribute::Bool(true))]));
    for code in ["('x'):rep(3000)", "{['a b'] = 1}", "{a = {b = 1}}", "sense"] {
        assert!(sense(code).is_err(), "{code}");
    }
}
