//! Opens a SQLite file that many short-lived processes share.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::{At, Error, Result, make_folder};

/// Whoever opens the file first reads the whole WAL, so it is checkpointed at this length.
pub(crate) const WAL_PAGES: i32 = 200;
const WAL_BYTES: u64 = 1 << 20;

/// Five seconds in all. SQLite's own first pause is a millisecond, many times what a commit takes.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if tries < 100 { 50 } else { 5000 }));
    tries < 1100
}

/// Runs `schema` if the file is new, and refuses a file of any other `version` untouched.
pub fn open(path: &Path, schema: &str, version: u32) -> Result<Connection> {
    let folder = path.parent().expect("a database is in a folder");
    make_folder(folder)?;
    let mut db = Connection::open(path).at(path)?;
    db.busy_handler(Some(wait_for_lock)).at(path)?;
    // Closing would otherwise sync twice, which costs more than all the rest of a short command.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).at(path)?;
    let found = || db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).at(path);
    if found()? == 0 {
        // SQLite does not wait for a rival while it switches to WAL, so creators take turns.
        let lock = path.with_extension("lock");
        let turn = File::create(&lock).at(&lock)?;
        turn.lock().at(&lock)?;
        if found()? == 0 {
            let create = format!(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
            );
            db.execute_batch(&create).at(path)?;
        }
    }
    check_version(found()?, version).at(path)?;
    db.execute_batch(&format!("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {WAL_PAGES}; PRAGMA journal_size_limit = {WAL_BYTES}; PRAGMA cache_size = -512"))
        .at(path)?;
    // A WAL starts anew at a write after a checkpoint, but whoever opens the file alone has
    // forgotten the last one. So processes that each commit once would only ever add to it.
    if path.with_extension("db-wal").metadata().is_ok_and(|wal| wal.len() > WAL_BYTES) {
        db.busy_handler(Some(|_| false)).at(path)?;
        let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        db.busy_handler(Some(wait_for_lock)).at(path)?;
    }
    Ok(db)
}

/// SQLite takes a file of up to one byte for a new one, and discards its WAL.
pub(crate) fn check_not_emptied(path: &Path) -> Result<()> {
    let length = |path: &Path| path.metadata().map(|file| file.len()).ok();
    // In this order, as a new file gets its header before it gets a WAL.
    if length(&path.with_extension("db-wal")) > Some(0) && matches!(length(path), Some(0 | 1)) {
        return Err(Error::Damaged { path: path.into(), cause: "it is cut short".into() });
    }
    Ok(())
}

pub(crate) fn check_version(found: u32, version: u32) -> Result<(), String> {
    let advice = if found > version { "; use the newer xjob that wrote it" } else { "" };
    let refusal =
        || format!("it has format version {found}, and this xjob reads version {version}{advice}");
    (found == version).then_some(()).ok_or_else(refusal)
}

pub(crate) fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error, rusqlite::Error::InvalidColumnType(..))
}

/// Reads all of it.
pub(crate) fn check(db: &Connection, path: &Path) -> Result<()> {
    match db
        .query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
        .at(path)?
        .as_str()
    {
        "ok" => Ok(()),
        _ => Err(Error::Damaged {
            path: path.into(),
            cause: "database disk image is malformed".into(),
        }),
    }
}

/// The same, of a file of any version.
pub fn check_file(path: &Path) -> Result<()> {
    check(&Connection::open(path).at(path)?, path)
}
