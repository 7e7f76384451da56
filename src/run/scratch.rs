//! The only folder that generated paths point into.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

pub struct Scratch {
    pub path: String,
    _folder: TempDir,
}

impl Scratch {
    pub fn create() -> std::io::Result<Self> {
        let folder = TempDir::with_prefix("mcp-conform-")?;
        std::fs::write(folder.path().join("sample.txt"), "A sample file.\n")?;
        Ok(Self { path: folder.path().to_string_lossy().into_owned(), _folder: folder })
    }

    /// Replaces the random part of the folder's name, so that two runs give the same report. Its
    /// length stays, and with it the marks in evidence.
    pub fn mask_name<T: Serialize + DeserializeOwned>(&self, part: &mut T) {
        let (_, random) = self.path.rsplit_once('-').unwrap_or_default();
        let Ok(text) = serde_json::to_string(part) else { return };
        let mut masked = text.replace(random, &"X".repeat(random.len()));
        // Evidence may be cut in the middle of it.
        for (start, end) in (1..random.len()).map(|cut| random.split_at(cut)) {
            let [no_start, no_end] = [start, end].map(|piece| "X".repeat(piece.len()));
            masked = masked
                .replace(&format!("conform-{start}…"), &format!("conform-{no_start}…"))
                .replace(&format!("…{end}/"), &format!("…{no_end}/"));
        }
        if masked != text
            && let Ok(same) = serde_json::from_str(&masked)
        {
            *part = same;
        }
    }
}
