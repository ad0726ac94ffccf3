//! ClassAd expressions: against HTCondor's own evaluator, and at their limits.

use std::io::Write;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::{Value as Json, json};
use xjob_expr::classad::{Expression, Value};
use xjob_schemas::Attributes;

fn job() -> Json {
    json!({"Owner": "ana", "RequestCpus": 2, "Memory": 1})
}

fn node() -> Json {
    json!({
        "Cpus": 8, "Memory": 4096, "Load": 0.25, "Site": "Alpha", "Idle": true, "Kernel": "6.1.10",
        "Software": ["gcc", "OpenMPI"], "Sizes": [1, 4, 16], "Words": "a, b,c  D",
    })
}

fn measured(text: &str) -> (Value, u64) {
    let [job, node] = [job(), node()].map(|ad| serde_json::from_value::<Attributes>(ad).unwrap());
    let mut steps = 0;
    let expression: Expression = text.parse().unwrap_or_else(|error| panic!("{error}"));
    (expression.evaluate(&job, &node, &mut steps), steps)
}

fn value(text: &str) -> Value {
    measured(text).0
}

fn tagged(value: Value) -> Json {
    match value {
        Value::Undefined | Value::Error => json!(value.to_string()),
        Value::Bool(truth) => json!(truth),
        Value::Integer(integer) => json!(integer),
        Value::Real(real) if real.is_finite() => json!({"real": real}),
        Value::Real(real) => json!({"real": real.to_string().to_lowercase()}),
        Value::Text(text) => json!({"text": text}),
        Value::List(items) => items.into_iter().map(tagged).collect(),
        Value::Ad(fields) => {
            json!({"ad": fields.into_iter().map(|(name, value)| (name, tagged(value))).collect::<Json>()})
        }
    }
}

fn assert_as_htcondor(expressions: &[String]) {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let mut oracle = Command::new(format!("{root}/target/venv/bin/python"))
        .arg(format!("{root}/tests/readers/classad_oracle.py"))
        .env("CONDOR_CONFIG", "/dev/null")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("tests/run makes target/venv");
    let given = json!({"job": job(), "node": node(), "expressions": expressions});
    oracle.stdin.take().unwrap().write_all(given.to_string().as_bytes()).unwrap();
    let theirs: Vec<Json> =
        serde_json::from_slice(&oracle.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(theirs.len(), expressions.len());
    let mut differences = Vec::new();
    for (text, theirs) in expressions.iter().zip(theirs) {
        let ours = text.parse::<Expression>().map_or(Json::Null, |_| tagged(value(text)));
        if ours != theirs {
            differences.push(format!("{text}  is  {ours}  and not  {theirs}"));
        }
    }
    differences.sort_by_key(|difference| (difference.len(), difference.clone()));
    differences.dedup();
    let shortest = &differences[..differences.len().min(40)];
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), shortest.join("\n"));
}

const CHOSEN: &str = r#"
Cpus >= 4 && Site == "alpha" ¦ other.cpus > RequestCpus ¦ my.Owner ¦ root.Owner ¦ .Owner ¦ 'Site' ¦ other.Nothing
undefined && false ¦ undefined || true ¦ true || error ¦ error || true ¦ 1 is 1.0 ¦ "a" is "A" ¦ "1" == 1 ¦ 1 IS 1 ¦ TRUE
1 + 2 * 3 - 4 / 3 % 2 ¦ 1 | 2 ^ 3 & 4 == 4 ¦ 1 << 2 + 1 < 9 ¦ -7 / 2 ¦ -7 % 2 ¦ 1 / 0 ¦ 1.0 / 0 ¦ -1.0 / 0 ¦ 0.0 / 0 ¦ -8 >>> 1 ¦ -8 >> 1
9223372036854775807 + 1 ¦ -9223372036854775808 ¦ (-9223372036854775807 - 1) / -1 ¦ (-9223372036854775807 - 1) % -1 ¦ 1e308 * 10 ¦ .5 ¦ 1E-3
1 ?: 2 + 3 ¦ 1 + Nothing ?: 2 ¦ Nothing ? : -2 ¦ Sizes ?: Sizes[1] ¦ false ? 1 : false ? 2 : 3 ¦ true ? false ? 1 : 2 : 3
"a" "b" ¦ "\&\n\101\8\a\"\\" ¦ "é\303\251" ¦ "http://x" ¦ 1 /* 2 */ + 3 ¦ size("é") ¦ string(1.5) ¦ string(1e100) ¦ string(Software) ¦ string({})
[a = 1; A = 2].a ¦ [; a = 1;;] ¦ [a = b + Cpus; b = 2] ¦ [a = b; b = a].a ¦ [a = isUndefined(a)].a ¦ [a = 1].Owner ¦ [a = 1]["Owner"] ¦ [a = 1]["A"]
[b = 2; c = [a = parent.b; b = 1]].c.a ¦ [a = self.b; b = 1].a ¦ parent.Owner ¦ {[a = 1], [a = 2], 3}.a ¦ {{1, 2}, {3}}[0][1] ¦ size([a = 1])
fqanMember("a") ¦ size() ¦ ifThenElse(true, 1) ¦ regexp("(", "a") ¦ pow(2, 10) ¦ pow(2, -1) ¦ pow("2", 2) ¦ pow(2, 70) ¦ round(2.5) ¦ int(" -12.7x") ¦ real("-INF")
quantize(3, 2) ¦ quantize(3.5, 2) ¦ quantize(3, 0) ¦ quantize(3, Sizes) ¦ quantize(17, Sizes) ¦ quantize(3, {}) ¦ quantize(undefined, 2)
regexps("(b)(c)", "abcd", "\\2\\1x") ¦ regexps("z", "a", "x") ¦ replace("b", "abcb", "x") ¦ replaceAll("B", "abcb", "<\\0>", "i") ¦ regexps("b", "b", "\\3")
regexps("b", "abcb", "x", "g") ¦ regexp(strcat("^", Site), "alpha", "i") ¦ regexp("^\\d+\\.\\d", Kernel) ¦ split("::a: :b;:c", ":; ") ¦ split(",a,, b")
1 + ¦ (1 ¦ {1 ¦ [a 1] ¦ [a = 1 b = 2] ¦ "a ¦ 2G ¦ a = 1 ¦ 1 2 ¦ a. ¦ 1 ? 2 ¦ @ ¦ "\0" ¦ a[] ¦ f(,)
"#;

#[test]
fn chosen_expressions_are_as_in_htcondor() {
    let chosen = CHOSEN.split(['\n', '¦']).map(str::trim).filter(|text| !text.is_empty());
    assert_as_htcondor(&chosen.map(String::from).collect::<Vec<_>>());
}

/// A capital after `$` stands for a number, string, list, boolean, pattern, version or any of them.
/// The plain forms of each come before the `¦¦`.
fn forms(kind: char) -> &'static str {
    match kind {
        'N' => {
            "0 ¦ 1 ¦ 2 ¦ 7 ¦ -3 ¦ 0.0 ¦ 2.5 ¦ -1.5 ¦ 1e3 ¦ Cpus ¦ other.Memory ¦ LOAD ¦ my.RequestCpus ¦¦ \
             $N + $N ¦ $N - $N ¦ $N * $N ¦ $N / $N ¦ $N % $N ¦ ($N) ¦ -$N ¦ +$N ¦ ~$N ¦ $N & $N ¦ $N | $N ¦ \
             $N ^ $N ¦ ($N << 3) ¦ ($N >> 1) ¦ ($N >>> 2) ¦ ($B ? $N : $N) ¦ ($N) ?: ($N) ¦ $L[$N] ¦ size($S) ¦ \
             size($L) ¦ int($A) ¦ real($A) ¦ floor($N) ¦ ceiling($N) ¦ round($N) ¦ pow(2.5, $N) ¦ sum($L) ¦ \
             avg($L) ¦ min($L) ¦ max($L) ¦ strcmp($T, $T) ¦ stricmp($T, $T) ¦ stringListSize($S) ¦ \
             [a = $N; b = a + $N].b"
        }
        'T' => {
            r#""" ¦ "a" ¦ "A" ¦ "gcc" ¦ "12" ¦ "3.5x" ¦ "b, a" ¦ "True" ¦ Site ¦ Words ¦ 7 ¦ 0.5 ¦ true ¦ Nothing ¦ error ¦¦ toUpper($T) ¦ strcat($T, $T)"#
        }
        'S' => {
            r#""" ¦ "a" ¦ "B" ¦ "openmpi" ¦ "c,a" ¦ " a ,,b" ¦ Site ¦ Owner ¦ Words ¦¦ strcat($T, $T, $T) ¦ string($T) ¦ toLower($T) ¦ substr($S, ($N) % 9) ¦ substr($S, ($N) % 9, ($N) % 9) ¦ join($T, $T, $T) ¦ join("-", Software) ¦ ifThenElse($B, $S, $S) ¦ replace($P, $S, "<\\0>")"#
        }
        'L' => {
            "{} ¦ Sizes ¦ Software ¦ {1, 2.5} ¦¦ {$N} ¦ {$N, $N, $N} ¦ {$S, $S} ¦ {$A, $A} ¦ split($S) ¦ split($S, $S)"
        }
        'P' => r#""a" ¦ "^[a-c]+$" ¦ "l.h|MPI" ¦ "\\s\\w" ¦¦ toLower($P)"#,
        'V' => {
            r#""1.9" ¦ "1.10" ¦ "1.09" ¦ "1.0" ¦ "1.00" ¦ "1" ¦ "1a" ¦ "6.1.9" ¦ "10" ¦ Kernel ¦ 2 ¦ Nothing ¦¦ strcat($V, $V)"#
        }
        'B' => {
            r#"true ¦ false ¦ Idle ¦ undefined ¦¦ $B && $B ¦ $B || $B ¦ !$B ¦ ($B) ¦ $N < $N ¦ $N <= $N ¦ $N == $N ¦ $N != $N ¦ $N >= $N ¦ $S > $S ¦ $S == $S ¦ $A == $A ¦ $A is $T ¦ $N is $T ¦ $B isnt $T ¦ $T =?= $S ¦ $N =!= 1 ¦ bool($A) ¦ isUndefined($A) ¦ isError($A) ¦ isString($A) ¦ isInteger($A) ¦ isReal($A) ¦ isBoolean($A) ¦ isList($A) ¦ isClassAd($A) ¦ member($A, $L) ¦ identicalMember($A, $L) ¦ anyCompare("<", $L, $N) ¦ allCompare("isnt", $L, $A) ¦ allCompare(">=", $L, $N) ¦ regexp($P, $S) ¦ regexp($P, $S, "i") ¦ regexpMember($P, $L) ¦ stringListMember($S, $S) ¦ stringListIMember($S, $S, $S) ¦ stringListSubsetMatch($T, $S) ¦ stringListISubsetMatch($T, $S) ¦ (versioncmp($V, $V) < 0) ¦ versionGE($V, $V) ¦ versionEQ($V, $V) ¦ version_in_range($V, $V, $V)"#
        }
        _ => "undefined ¦ error ¦ Nothing ¦ [a = 1] ¦ $N ¦ $S ¦ $L ¦ $B ¦¦ $N ¦ $S ¦ $L ¦ $B",
    }
}

fn generated(rng: &mut Rng, kind: char, depth: u32) -> String {
    let kind = if "NSLB".contains(kind) && rng.u8(..12) == 0 { 'A' } else { kind };
    let (plain, nested) = forms(kind).split_once("¦¦").unwrap();
    let forms: Vec<_> = if depth == 0 { plain } else { nested }.split('¦').collect();
    let mut form = rng.choice(forms).unwrap().trim();
    let mut text = String::new();
    while let Some(at) = form.find('$').filter(|&at| form.as_bytes()[at + 1].is_ascii_uppercase()) {
        let depth = rng.u32(..depth.max(1));
        text += &form[..at];
        text += &generated(rng, form.as_bytes()[at + 1].into(), depth);
        form = &form[at + 2..];
    }
    text + form
}

/// `XJOB_SEEDS=100` runs more.
#[test]
fn generated_expressions_are_as_in_htcondor() {
    for seed in 0..std::env::var("XJOB_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let kinds = "NBSBL".chars().cycle().zip((1..=4).cycle()).take(8000);
        let expressions: Vec<_> =
            kinds.map(|(kind, depth)| generated(&mut rng, kind, depth)).collect();
        assert_as_htcondor(&expressions);
    }
}

#[test]
fn a_bare_name_reads_the_node_and_then_the_job() {
    let all = value("{Memory, my.Memory, self.Memory, target.Memory, Owner, other.Owner, my.Cpus}");
    assert_eq!(all.to_string(), r#"{4096, 1, 1, 4096, "ana", undefined, undefined}"#);
}

#[test]
fn values_serve_as_requirements_and_ranks_and_read_back() {
    for (text, qualifies, rank) in [
        ("\u{feff}Idle &&\r\n true // so\r\n", true, Some(1.0)),
        ("-Load", true, Some(-0.25)),
        ("0", false, Some(0.0)),
        ("Nothing", false, None),
        ("Site", false, None),
        ("0.0 / 0", false, None),
    ] {
        assert_eq!((value(text).is_true(), value(text).number()), (qualifies, rank), "{text}");
    }
    let odd = value(r#"[a = {1.0, 1e100, -1.0 / 0, "\"\\\n\001é", error,}; b = [c = pow(-2, 3)]]"#);
    assert_eq!(value(&odd.to_string()), odd);
}

#[test]
fn clauses_and_attributes_are_as_typed() {
    let clauses = |text: &str| -> Vec<String> {
        let clauses = text.parse::<Expression>().unwrap().clauses().into_iter();
        let shown = clauses.map(|(text, clause)| {
            assert_eq!(clause.clauses()[0].0, text);
            let [job, node] =
                [job(), node()].map(|ad| serde_json::from_value::<Attributes>(ad).unwrap());
            assert_eq!(clause.evaluate(&job, &node, &mut 0), value(&text));
            format!("{text} {:?}", clause.attributes())
        });
        shown.collect()
    };
    assert_eq!(
        clauses("(Cpus+1 > my.X && (Idle||other.idle))\n&& !(a && b) && (Load<1 && size(Site))"),
        [
            r#"Cpus+1 > my.X ["Cpus"]"#,
            r#"(Idle||other.idle) ["Idle"]"#,
            r#"!(a && b) ["a", "b"]"#,
            r#"Load<1 ["Load"]"#,
            r#"size(Site) ["Site"]"#
        ]
    );
    assert_eq!(clauses(" 1 && 2 || 3 "), ["1 && 2 || 3 []"]);
    assert_eq!(clauses("(1 && 2) == 3 && 4"), ["(1 && 2) == 3 []", "4 []"]);
}

#[test]
fn mistakes_are_named_with_line_and_column() {
    for (text, expected) in [
        ("", "expected a value at line 1, column 1: [here]"),
        (
            "Cpus > 1 &&\r\n  Site = \"é\"",
            "expected == to compare at line 2, column 8:   Site [here]= \"é\"",
        ),
        ("\"é\" + 2G", "expected a decimal number with no unit at line 1, column 7"),
        ("member(1, {2)", "expected } at line 1, column 13"),
        ("1 /* 2", "a comment is not closed at line 1, column 3"),
        ("9223372036854775808", "expected a smaller number at line 1, column 1"),
        ("true || membr(1, {})", "unknown function membr at line 1, column 9"),
        ("substr(Site)", "substr takes 2 or 3 arguments at line 1, column 1"),
        ("regexp(\"(?=a)\", Site)", "a bad pattern (look-around"),
        ("regexp(\"((a{99}){99}){99}\", Site)", "a bad pattern (compiled regex exceeded"),
        (&"é".repeat(2049), "an expression has at most 4096 bytes"),
    ] {
        let error = text.parse::<Expression>().and_then(|parsed| parsed.check()).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{error}");
    }
}

#[test]
fn nothing_overflows_a_small_stack() {
    let deep = || {
        let deepest_pattern =
            format!("regexp(strcat(\"{}a{}\"), Site)", "(".repeat(15), ")".repeat(15));
        for (open, close) in [
            ("(", ")"),
            ("!", ""),
            ("{", "}"),
            ("[a=", "]"),
            ("[a=", "].a?1:2"),
            ("strcat(1,2,", ")+1?1:2"),
            ("Sizes[", "]"),
            ("0?1:", ""),
            ("x?:", ""),
            ("0||1&&1|1^1&1==1<1<<1+1*(", ")"),
        ] {
            let nested = |depth| open.repeat(depth) + &deepest_pattern + &close.repeat(depth);
            let refused =
                (1..).find(|&depth| nested(depth).parse::<Expression>().is_err()).unwrap();
            let error = nested(refused).parse::<Expression>().unwrap_err().to_string();
            assert!(error.starts_with("expected at most 40 levels of nesting"), "{error}");
            // It would be `error` as a whole if the evaluator's own depth ran out.
            let tested = format!("isError({})", nested(refused - 2));
            assert!(matches!(value(&tested), Value::Bool(_)), "{tested}");
            assert!(!value(&nested(refused - 1)).to_string().is_empty());
        }
        assert_eq!(value(&("1+".repeat(2000) + "1")), Value::Integer(2001));
        assert_eq!(value(&("x".to_owned() + &".a".repeat(2000))), Value::Undefined);
        let clauses = ("1&&".repeat(1000) + "1").parse::<Expression>().unwrap().clauses();
        assert_eq!(clauses.len(), 1001);
        for form in ["NEXT", "{NEXT}", "size(NEXT)", "1&&NEXT", "{[b=NEXT]}.b"] {
            let fields =
                (0..150).map(|n| format!("a{n}={};", form.replace("NEXT", &format!("a{}", n + 1))));
            assert_eq!(
                value(&format!("isError([{}].a0)", fields.collect::<String>())),
                Value::Error
            );
        }
        assert_eq!(value("[a = [b = a]]"), Value::Error);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap().join().unwrap();
}

#[test]
fn work_and_sizes_are_bounded() {
    let doubled = |times: u32, form: &str, last: &str| {
        let fields =
            (0..times).map(|n| format!("a{}={};", n + 1, form.replace('@', &format!("a{n}"))));
        format!(
            "isError([a0=\"aaaaaaaa\";{}z={}].z)",
            fields.collect::<String>(),
            last.replace('@', &format!("a{times}"))
        )
    };
    for text in [
        doubled(30, "@==@", "@"),
        doubled(30, "{@,@}", "@"),
        doubled(8, "join(@,1,2,3,4,5,6,7,8,9)", "@"),
        doubled(7, "strcat(@,@)", "replaceAll(\"a\",@,@)"),
        doubled(7, "strcat(@,@)", "regexp(\"(?:a?){200}b\",@)"),
        doubled(8, "strcat(@,\",\",@)", "stringListSubsetMatch(@,@)"),
    ] {
        let (value, steps) = measured(&text);
        assert!(value == Value::Error && steps <= 50_000, "{text} is {value} after {steps} steps");
    }
    assert!((3..20).contains(&measured("Cpus >= 4 && Site == \"a\"").1));
}

#[test]
fn damaged_expressions_never_panic() {
    let mut rng = Rng::with_seed(1);
    let mut parsed = 0;
    for _ in 0..5000 {
        let mut text: Vec<char> = generated(&mut rng, 'B', 3).chars().collect();
        let at = rng.usize(..text.len());
        text[at] = rng.choice("é\\\"'()[]{}.,;?:-/*09e\n ".chars().collect::<Vec<_>>()).unwrap();
        let text = String::from_iter(text);
        match text.parse::<Expression>() {
            Ok(_) => parsed += usize::from(!value(&text).to_string().is_empty()),
            Err(error) => assert!(
                error.to_string().contains(", column ") && !error.to_string().contains('\n')
            ),
        }
    }
    assert!(parsed > 100, "{parsed}");
}
