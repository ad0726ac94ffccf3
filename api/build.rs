//! Joins the dashboard's scripts, and takes plotly.js from the crate that carries it.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web/js");
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    let mut files =
        fs::read_dir("web/js")?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "js"));
    files.sort();
    let scripts = files.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?.join("\n");
    fs::write(
        Path::new(&out).join("app.js"),
        format!("(() => {{\n\"use strict\";\n{scripts}}})();\n"),
    )?;

    let sources = plotly::Plot::offline_js_sources();
    let tags = sources.split("</script>").filter_map(|tag| Some(tag.split_once('>')?.1));
    let library = tags
        .into_iter()
        .find(|script| script.contains("plotly.js v"))
        .expect("the crate embeds it");
    fs::write(Path::new(&out).join("plotly.js"), library)
}
