//! Runs a rank of an MPICH program. There is no launcher: this serves version 1 of the PMI wire
//! protocol to its own rank, and each of the protocol's barriers is one note from each rank.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use xjob_schemas::{Exit, Hello, Note};

use super::gang::{Gang, Voice};
use super::hosts::Roll;
use super::keeper::Keeper;

const LINE_BYTES: u64 = 4096;
/// With its reply's other words, a value must fit in MPICH's lines of 1,024 bytes.
const MAPPING_BYTES: usize = 900;
/// What a rank may publish between two barriers, and how many keys a job may have.
const FENCE_BYTES: usize = 96 << 10;
const MOST_KEYS: usize = 200_000;

/// The rank is between `MPI_Init` and `MPI_Finalize`.
static IS_INSIDE: AtomicBool = AtomicBool::new(false);

pub(super) fn run(
    keeper: &'static Keeper,
    voice: Voice<'static>,
    words: &[OsString],
) -> Result<Exit> {
    let roll = Roll::call(&mut Gang::join(voice, Roll::is_part)?, Hello::default())?;
    let (ours, theirs) = UnixStream::pair()?;
    fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut command = super::command(words);
    command.envs(roll.variables()?).env_remove("PMI_PORT");
    let numbers = [
        ("PMI_FD", theirs.as_raw_fd() as usize),
        ("PMI_RANK", roll.own),
        ("PMI_SIZE", roll.ranks.len()),
    ];
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
    if roll.is_on_one_machine() && std::env::var_os("UCX_NET_DEVICES").is_none() {
        command.env("UCX_NET_DEVICES", "lo");
    }
    let rank = keeper.start_rank(command)?;
    drop(theirs);
    std::thread::spawn(move || match serve(voice, &roll, &ours) {
        Ok(None) => {}
        Ok(Some(code)) => keeper.abort(code),
        Err(error) => keeper.fail(&error),
    });
    let exit = keeper.await_rank(rank)?;
    // The others would wait for it for ever.
    ensure!(
        exit != Exit::Code(0) || !IS_INSIDE.load(SeqCst),
        "the rank has left without MPI_Finalize"
    );
    Ok(exit)
}

/// Returns the exit code, if the rank has called `MPI_Abort`.
fn serve(voice: Voice, roll: &Roll, mut socket: &UnixStream) -> Result<Option<i32>> {
    let mut gang = Gang::join(voice, |note| matches!(note, Note::Fence { .. }))?;
    let layout = Some(mapping(&roll.node_numbers())).filter(|text| text.len() <= MAPPING_BYTES);
    let mut values: HashMap<_, _> =
        layout.map(|layout| ("PMI_process_mapping".to_owned(), layout)).into_iter().collect();
    let (mut reader, mut fresh) = (BufReader::new(socket), Vec::<(String, String)>::new());
    let mut fresh_bytes = 0;
    loop {
        let mut line = String::new();
        if reader.by_ref().take(LINE_BYTES).read_line(&mut line).unwrap_or(0) == 0 {
            return Ok(None);
        }
        ensure!(line.ends_with('\n'), "the rank has sent a PMI request of over 4,096 bytes");
        let field = |name: &str| {
            let mut fields = line.split_whitespace().filter_map(|word| word.split_once('='));
            fields.find(|field| field.0 == name).map_or("", |field| field.1)
        };
        let reply = match field("cmd") {
            "init" => {
                ensure!(field("pmi_version") == "1", "the rank's MPI library does not speak PMI 1");
                IS_INSIDE.store(true, SeqCst);
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum appnum=0".into(),
            "get_universe_size" => format!("universe_size size={}", roll.ranks.len()),
            "get_my_kvsname" => format!("my_kvsname kvsname=xjob_{}_{}", voice.job, gang.units[0]),
            "put" => {
                fresh.push((field("key").into(), field("value").into()));
                fresh_bytes += field("key").len() + field("value").len() + 8;
                ensure!(fresh_bytes <= FENCE_BYTES, "the rank has published over 96 KiB at once");
                values.insert(field("key").into(), field("value").into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match values.get(field("key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => {
                fresh_bytes = 0;
                let note = Note::Fence { pairs: std::mem::take(&mut fresh) };
                let all = gang.exchange(note, "joining the MPI program", |note| match note {
                    Note::Fence { pairs } => Some(pairs),
                    _ => None,
                })?;
                values.extend(all.into_iter().flatten());
                ensure!(values.len() <= MOST_KEYS, "the ranks have published over 200,000 keys");
                "barrier_out".into()
            }
            "finalize" => {
                IS_INSIDE.store(false, SeqCst);
                "finalize_ack".into()
            }
            "abort" => {
                let code: i32 = field("exitcode").parse().context("the rank has aborted")?;
                return Ok(Some((code & 0xff).max(1)));
            }
            "" if field("mcmd") == "spawn" => bail!("--mpi mpich does not support MPI_Comm_spawn"),
            other => bail!("--mpi mpich does not support the PMI request {other:?}"),
        };
        if socket.write_all(format!("cmd={reply}\n").as_bytes()).is_err() {
            return Ok(None);
        }
    }
}

/// Tells MPICH which ranks share a node: in blocks of a first node, a count of nodes, and ranks on each.
fn mapping(nodes: &[usize]) -> String {
    let mut blocks: Vec<(usize, usize, usize)> = Vec::new();
    for run in nodes.chunk_by(PartialEq::eq) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => {
                *count += 1
            }
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks = blocks.iter().map(|(first, count, each)| format!(",({first},{count},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

#[test]
fn the_mapping_joins_nodes_that_have_as_many_ranks() {
    assert_eq!(mapping(&[0, 0, 1, 1, 2, 0]), "(vector,(0,2,2),(2,1,1),(0,1,1))");
}
