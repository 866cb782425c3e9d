//! src/ is as docs/architecture.md says.

use std::fs;
use std::path::Path;

use regex::Regex;

/// The module at `path`, a file or a folder, as one text.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

fn captured<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[test]
fn modules_depend_one_way_and_only_the_store_knows_redis() {
    let layers = captured(r"(?m)^\| `(\w+)` \|", include_str!("../../docs/architecture.md"));
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let modules = captured(r"(?m)^mod (\w+);", include_str!("../../src/lib.rs"));
    for module in modules.into_iter().filter(|module| *module != "testing") {
        let place =
            layers.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("{module} is not listed"));
        let file = src.join(module).with_extension("rs");
        let text = source(&if file.exists() { file } else { src.join(module) });
        assert!(!text.is_empty());
        for above in &layers[..place] {
            let uses = Regex::new(&format!(r"crate::(\{{([^;]*, )?)?{above}\b")).unwrap();
            assert!(!uses.is_match(&text), "{module} uses {above}");
        }
        assert_eq!(text.contains("redis::"), module == "store", "{module}");
    }
}
