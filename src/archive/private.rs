//! Creates a local archive's folders and files so that only their owner can read them, whatever the umask.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::ArchiveError;

const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

/// Creates an empty file in one of the archive's folders. The archive's own folder is not created here: if it is missing, it
/// may be a volume that is not mounted.
pub async fn create_in_folder(path: PathBuf) -> Result<File, ArchiveError> {
    off_thread(path, |path| {
        let folder = parent(path)?;
        match DirBuilder::new().mode(FOLDER_MODE).create(folder) {
            Ok(()) => sync(parent(folder)?)?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        create(path)
    })
    .await
}

/// Puts the marker in place, durably, and creates the archive's folder for it.
pub async fn put_marker(path: PathBuf, staging_name: String, content: Vec<u8>) -> Result<(), ArchiveError> {
    off_thread(path, move |path| {
        let root = parent(path)?;
        let created_folders = root.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(root)?;
        if !path.exists() {
            make_days_private(root)?;
        }
        let staging = root.join(staging_name);
        let mut file = create(&staging)?;
        file.write_all(&content)?;
        file.sync_all()?;
        fs::rename(&staging, path)?;
        // Each folder that gained an entry is synced: the root, and the parent of each folder that was created.
        for folder in root.ancestors().take(created_folders + 1) {
            sync(folder)?;
        }
        Ok(())
    })
    .await
}

/// Removes a folder if it is empty.
pub async fn remove_folder(path: PathBuf) -> Result<(), ArchiveError> {
    off_thread(path, |path| match fs::remove_dir(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => Ok(()),
        outcome => outcome,
    })
    .await
}

/// Restricts the days that were written before the archive had a marker, which every user may be able to read.
fn make_days_private(root: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root)? {
        let day = entry?;
        if day.file_name().to_string_lossy().starts_with("date=") && day.file_type()?.is_dir() {
            // Another user's files, or a file system without modes, are no reason to stop archiving.
            _ = fs::set_permissions(day.path(), Permissions::from_mode(FOLDER_MODE));
            for file in fs::read_dir(day.path())? {
                let file = file?;
                if file.file_type()?.is_file() {
                    _ = fs::set_permissions(file.path(), Permissions::from_mode(FILE_MODE));
                }
            }
        }
    }
    Ok(())
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(FILE_MODE).open(path)
}

fn parent(path: &Path) -> io::Result<&Path> {
    path.parent().ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

async fn off_thread<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, ArchiveError> {
    let work = move || {
        work(&path).map_err(|error| ArchiveError::Unavailable(format!("cannot write {}: {error}", path.display())))
    };
    tokio::task::spawn_blocking(work).await.map_err(ArchiveError::unavailable)?
}
