//! What is refused, by name and before anything changes.

use std::fs;

use super::{Folder, attempt, back_up, data_files};
use crate::rig::{Store, assert_mentions, days_ago};

#[test]
fn a_damaged_or_partial_backup_is_not_restored() {
    let (original, folder) = (Store::under_test(), Folder::new());
    original.write(&[], format!("m v=1i {}\nm v=2i {}", days_ago(2), days_ago(1)));
    back_up(&original, &folder);
    let store = Store::under_test();
    let refused = |words: &[&str]| {
        assert_mentions(&attempt(&store, &[], "restore", &folder.path).failed(), words);
        assert_eq!(store.keys("*"), [""; 0]);
    };
    let manifest = folder.path.join("manifest.json");
    for file in [data_files(&folder).last().unwrap(), &manifest] {
        let name = file.to_str().unwrap();
        let whole = fs::read(file).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() - 20] ^= 1;
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            fs::write(file, damaged).unwrap();
            refused(&[name, "is damaged"]);
        }
        fs::remove_file(file).unwrap();
        refused(&[name, "missing"]);
        fs::write(file, whole).unwrap();
    }
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replacen(r#""format":1"#, r#""format":2"#, 1)).unwrap();
    refused(&["later version"]);
    fs::rename(&manifest, folder.path.join("unfinished.json")).unwrap();
    refused(&["partial"]);
    fs::remove_dir_all(&folder.path).unwrap();
    refused(&["has no backup"]);
}

#[test]
fn a_backup_replaces_nothing_but_its_own_store_s_and_copies_no_damage() {
    let store = Store::standalone("packed", &[]);
    let [folder, occupied, archive] = [(); 3].map(|()| Folder::new());
    store.write(&[], format!("m v=1i {}", days_ago(2)));
    back_up(&store, &folder);
    let manifest = || fs::read(folder.path.join("manifest.json")).unwrap();
    let before = (manifest(), data_files(&folder));

    let other = Store::open();
    assert_mentions(&attempt(&other, &[], "backup", &folder.path).failed(), &["another store"]);
    fs::create_dir_all(occupied.path.join("files")).unwrap();
    assert_mentions(&attempt(&other, &[], "backup", &occupied.path).failed(), &["holds files"]);
    let within = archive.path.join("backup");
    assert_mentions(&attempt(&other, &[archive.setting()], "backup", &within).failed(), &["overlaps"]);

    let known = store.slices("samples");
    store.write(&[], format!("n v=1i {}", days_ago(1)));
    store.compact(&[]);
    let slice = store.slices("samples").into_iter().find(|slice| !known.contains(slice)).unwrap();
    store.redis().call::<()>(&["SETRANGE", &slice, "2", "garbage"]);
    assert_mentions(&attempt(&store, &[], "backup", &folder.path).failed(), &[&slice, "doctor"]);
    store.delete("ts:v2:*");
    // Agents have gone on writing since.
    store.write(&[], "new v=1i");
    assert_mentions(&attempt(&store, &[], "backup", &folder.path).failed(), &["the store has lost"]);
    assert_eq!(manifest(), before.0);
    assert!(before.1.iter().all(|file| file.exists()));
}

#[test]
fn two_influx_databases_without_a_label_are_not_mixed() {
    let folder = Folder::new();
    let [original, store] = ["one", "other"].map(|database| {
        let store = Store::under_test();
        store.daemon(&[]).post(&format!("/write?db={database}"), "m v=1i").is(204);
        store.delete("ts:*lease:*");
        store
    });
    back_up(&original, &folder);
    assert_mentions(&attempt(&store, &[], "restore", &folder.path).failed(), &["is one", "is other"]);
    assert_eq!(store.daemon(&[]).points("m").len(), 1);
}
