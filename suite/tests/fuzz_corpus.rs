//! The properties of the fuzz targets hold on the inputs of `fuzz/corpus/`.

#[path = "../../fuzz/properties/mod.rs"]
mod properties;

macro_rules! replay {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/corpus/", stringify!($target));
            for entry in std::fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                println!("{}", path.display());
                properties::$target::check(&std::fs::read(path).unwrap());
            }
        }
    )*};
}

replay!(documents events json lines schema transcript);
