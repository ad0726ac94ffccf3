//! Files at URLs, which the node reads and writes itself.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Apart;
use crate::world::{Log, World};

type Files = Arc<Mutex<BTreeMap<String, Vec<u8>>>>;

/// It wants ana's password. `/cut` ends early, and `/moved` is `/data`.
fn answer(line: TcpStream, files: &Files) {
    let mut reader = BufReader::new(&line);
    let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |text| text.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let (words, mut files) = (Vec::from_iter(head[0].split(' ')), files.lock().unwrap());
    let is_ana = header("authorization: ") == Some("Basic YW5hOmh1bnRlcjI=");
    let (status, missing, body) = match (words[0], words[1]) {
        ("GET", "/moved") => ("302 Found\r\nlocation: /data", 0, Vec::new()),
        ("GET", "/cut") => ("200 OK", 1, b"half".to_vec()),
        ("GET", path) if files.contains_key(path) => ("200 OK", 0, files[path].clone()),
        ("PUT", path) if is_ana => {
            files.insert(path.into(), body);
            ("201 Created", 0, Vec::new())
        }
        ("PUT", _) => ("401 Unauthorized", 0, Vec::new()),
        _ => ("404 Not Found", 0, Vec::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len() + missing
    );
    let _ = (&line).write_all(&[head.as_bytes(), &body].concat());
}

#[test]
fn http_urls_are_read_checked_and_written_and_their_passwords_stay_secret() {
    let site = Apart::new(World::new(Log::Embedded), "");
    let (listener, files) = (TcpListener::bind("127.0.0.1:0").unwrap(), Files::default());
    files.lock().unwrap().insert("/data".into(), b"data\n".into());
    let (url, served) =
        (format!("http://ana:hunter2@{}", listener.local_addr().unwrap()), files.clone());
    std::thread::spawn(move || listener.incoming().for_each(|line| answer(line.unwrap(), &served)));
    let sum = &site.out("echo data | sha256sum")[..64];
    site.out(&format!(
        "xjob submit --wait --stage-in '{url}/moved#sha256={sum}' --stage-out 'moved=>{url}/one' --stage-out 'out=>{url}/all/?key=1' \
        -- sh -c 'mkdir out; cp moved \"out/a b\"; ! grep -q hunter[2] /proc/$PPID/cmdline /proc/$PPID/environ'"
    ));
    let stored = files.lock().unwrap().clone();
    assert_eq!(Vec::from_iter(stored.keys()), ["/all/out/a%20b?key=1", "/data", "/one"]);
    assert!(stored.values().all(|bytes| bytes == b"data\n"));

    let cases = [
        (
            format!("--stage-in '{url}/data#sha256={}'", "0".repeat(64)),
            format!("its sha256 is {sum}"),
        ),
        (format!("--stage-in {url}/none?hunter2"), "404 Not Found".into()),
        (format!("--stage-in {url}/cut"), "cannot stage in".into()),
        (
            format!("--stage-out 'ran=>{}x@{}/x'", "http://ana:hunter2", &url[19..]),
            "401 Unauthorized".into(),
        ),
    ];
    for (flags, cause) in cases {
        let ran = site.mine(&format!("xjob submit --wait {flags} -- touch ran"));
        assert!(ran.code == Some(125) && ran.err.contains(&cause), "{}", ran.err);
        let all = site
            .out("xjob events last --json; xjob show last --json; xjob fetch --list 2>&1")
            + &ran.err;
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[test]
fn file_urls_are_the_nodes_and_other_schemes_need_a_command() {
    let tape = r#"XJOB_STAGE_MY_TAPE='case $XJOB_FROM in my-tape:*) echo $XJOB_FROM >$XJOB_TO;; *) echo $XJOB_TO $(cat $XJOB_FROM) >$HOME/tape;; esac'"#;
    let site = Apart::new(World::new(Log::Embedded), tape);
    site.out("mkdir '../a b'; echo 1 >'../a b/x.in'; echo 2 >'../a b/y.in'");
    site.out(
        "xjob submit --wait --stage-in \"file://$HOME/a%20b/*.in\" --stage-in my-tape://one/z.in \
        --stage-out \"all=>file://$HOME/kept/\" --stage-out 'all=>my-tape://two/' -- sh -c 'cat *.in >all'",
    );
    assert_eq!(site.read("kept/all"), "1\n2\nmy-tape://one/z.in\n");
    assert_eq!(site.read("tape"), "my-tape://two/all 1 2 my-tape://one/z.in\n");
    let cases = [
        ("--stage-in gsiftp://one/x", "gsiftp URLs need a command in XJOB_STAGE_GSIFTP"),
        ("--stage-out 'x=>rns:PATH/x'", "cannot stage out to rns:PATH/x: rns URLs need"),
        ("--stage-out 'x=>srm://one/x'", "srm URLs need a command in XJOB_STAGE_SRM"),
        ("--env XJOB_STAGE_MY_TAPE=false --stage-in my-tape://one/x", "ended with exit status: 1"),
    ];
    for (flags, cause) in cases {
        let ran = site.mine(&format!("xjob submit --wait {flags} -- touch $HOME/ran"));
        assert!(ran.code == Some(125) && ran.err.contains(cause), "{}", ran.err);
    }
    assert!(!site.path("ran").exists());
}
