//! Opens a SQLite file that many short-lived processes share.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::{At, Result, make_folder};

/// Whoever opens the file first reads the whole WAL, so it is checkpointed at this length.
pub(crate) const WAL_PAGES: i32 = 200;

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
                "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
            );
            db.execute_batch(&create).at(path)?;
        }
    }
    match found()? {
        found if found == version => {}
        found => {
            return Err(format!(
                "it has format version {found}, and this xjob reads version {version}"
            ))
            .at(path);
        }
    }
    db.execute_batch(&format!("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {WAL_PAGES}; PRAGMA journal_size_limit = 1048576; PRAGMA cache_size = -512"))
        .at(path)?;
    Ok(db)
}
