//! `wasi:filesystem` for components.

use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Metadata, MetadataExt};
use rustix::fs::FileType;
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, ErrorCode, HostDescriptor, HostDirectoryEntryStream, MetadataHashValue,
    NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::listing::Listing;
use super::streams::{Reader, Writer};
use super::{Fault, Time, descriptor, file_of, preopened, sync};
use crate::wasm::Guest;

type Fd = Resource<Descriptor>;

impl From<Fault> for FsError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied => ErrorCode::Access.into(),
            Fault::Code(code) => code.into(),
            Fault::Fatal(error) => FsError::trap(error),
        }
    }
}

impl preopens::Host for Guest {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let mut directories = Vec::new();
        for (name, handle) in self.files.preopens() {
            let fd = self.table.push(preopened(&handle.path)?)?;
            self.files.handles.insert(fd.rep(), handle);
            directories.push((fd, name));
        }
        Ok(directories)
    }
}

impl types::Host for Guest {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.filesystem().filesystem_error_code(error)
    }
}

impl Guest {
    fn regular_file(&mut self, fd: &Fd) -> FsResult<Arc<std::fs::File>> {
        match descriptor(&mut self.table, fd.rep())? {
            Descriptor::File(file) => Ok(file.file.clone()),
            Descriptor::Dir(_) => Err(ErrorCode::IsDirectory.into()),
        }
    }

    fn writer(&mut self, fd: &Fd, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let writer =
            Writer { file: self.regular_file(fd)?, offset, budget: self.files.budget.clone() };
        Ok(self.table.push(Box::new(writer) as DynOutputStream)?)
    }

    fn metadata(&mut self, fd: &Fd) -> FsResult<Metadata> {
        Ok(Metadata::from_file(&*file_of(&mut self.table, fd.rep())?)?)
    }
}

impl HostDescriptor for Guest {
    async fn open_at(
        &mut self,
        fd: Fd,
        lookup: PathFlags,
        path: String,
        open: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Fd> {
        if let Descriptor::File(_) = descriptor(&mut self.table, fd.rep())? {
            return Err(ErrorCode::NotDirectory.into());
        }
        let (opened, handle) =
            self.files.open((fd.rep(), &path), follows(lookup), open, flags).await?;
        let opened = self.table.push(opened)?;
        self.files.handles.insert(opened.rep(), handle);
        Ok(opened)
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        lookup: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        Ok(stat(&self.files.stat(fd.rep(), &path, follows(lookup)).await?))
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        lookup: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        // libc asks this about each name that it lists, and listing a denied name is no denial.
        if self.files.handle(fd.rep())?.listed
            && !follows(lookup)
            && !path.contains('/')
            && path != ".."
        {
            let folder = file_of(&mut self.table, fd.rep())?;
            let found = rustix::fs::statat(&*folder, path, rustix::fs::AtFlags::SYMLINK_NOFOLLOW);
            return Ok(found.map_or(MetadataHashValue { lower: 0, upper: 0 }, |found| {
                MetadataHashValue { lower: found.st_ino, upper: found.st_dev }
            }));
        }
        Ok(hash(&self.files.stat(fd.rep(), &path, follows(lookup)).await?))
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.create_folder(fd.rep(), &path).await?)
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove_folder(fd.rep(), &path).await?)
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        Ok(self.files.remove_file(fd.rep(), &path).await?)
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        Ok(self.files.read_link(fd.rep(), &path).await?)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        Ok(self.files.symlink(&target, fd.rep(), &path).await?)
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        lookup: PathFlags,
        old: String,
        new_fd: Fd,
        new: String,
    ) -> FsResult<()> {
        if follows(lookup) {
            return Err(ErrorCode::Invalid.into());
        }
        Ok(self.files.hard_link((fd.rep(), &old), (new_fd.rep(), &new)).await?)
    }

    async fn rename_at(&mut self, fd: Fd, old: String, new_fd: Fd, new: String) -> FsResult<()> {
        Ok(self.files.rename((fd.rep(), &old), (new_fd.rep(), &new)).await?)
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        lookup: PathFlags,
        path: String,
        access: NewTimestamp,
        modification: NewTimestamp,
    ) -> FsResult<()> {
        let times = [access, modification].map(|time| match time {
            NewTimestamp::NoChange => Time::Keep,
            NewTimestamp::Now => Time::Now,
            NewTimestamp::Timestamp(at) => {
                Time::At(Duration::new(at.seconds, at.nanoseconds.min(999_999_999)))
            }
        });
        Ok(self.files.set_times(fd.rep(), &path, follows(lookup), times).await?)
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        access: NewTimestamp,
        modification: NewTimestamp,
    ) -> FsResult<()> {
        self.files.permit_setting_times(fd.rep()).await?;
        self.filesystem().set_times(fd, access, modification).await
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let folder = file_of(&mut self.table, fd.rep())?;
        let listing = self.files.list(fd.rep(), &folder).await?;
        // The guest sees only an index, and each call that takes it is implemented here.
        Ok(Resource::new_own(self.table.push(listing)?.rep()))
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let reader = Reader { file: self.regular_file(&fd)?, offset };
        Ok(self.table.push(Box::new(reader) as DynInputStream)?)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.files.charge_hole(self.table.get(&fd)?, offset)?;
        self.writer(&fd, Some(offset))
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        self.writer(&fd, None)
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.files.charge_hole(self.table.get(&fd)?, offset)?;
        self.files.budget.charge(bytes.len() as u64).map_err(FsError::trap)?;
        self.filesystem().write(fd, bytes, offset).await
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        let file = self.regular_file(&fd)?;
        self.files.charge_resize(&file, size)?;
        self.filesystem().set_size(fd, size).await
    }

    async fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        Ok(stat(&self.metadata(&fd)?))
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        Ok(hash(&self.metadata(&fd)?))
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        Ok(sync(file_of(&mut self.table, fd.rep())?).await?)
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        self.sync(fd).await
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        self.filesystem().read(fd, length, offset).await
    }

    async fn advise(&mut self, fd: Fd, offset: u64, length: u64, advice: Advice) -> FsResult<()> {
        self.filesystem().advise(fd, offset, length, advice).await
    }

    async fn get_flags(&mut self, fd: Fd) -> FsResult<DescriptorFlags> {
        self.filesystem().get_flags(fd).await
    }

    async fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        self.filesystem().get_type(fd).await
    }

    async fn is_same_object(&mut self, one: Fd, other: Fd) -> wasmtime::Result<bool> {
        self.filesystem().is_same_object(one, other).await
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        self.files.handles.remove(&fd.rep());
        Ok(self.table.delete(fd).map(drop)?)
    }
}

impl HostDirectoryEntryStream for Guest {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let listing = self.table.get_mut(&Resource::<Listing>::new_borrow(stream.rep()))?;
        let entry = self.files.next_entry(listing)?;
        Ok(entry
            .map(|entry| DirectoryEntry { type_: descriptor_type(entry.kind), name: entry.name }))
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        Ok(self.table.delete(Resource::<Listing>::new_own(stream.rep())).map(drop)?)
    }
}

fn follows(lookup: PathFlags) -> bool {
    lookup.contains(PathFlags::SYMLINK_FOLLOW)
}

pub(super) fn descriptor_type(kind: FileType) -> DescriptorType {
    match kind {
        FileType::RegularFile => DescriptorType::RegularFile,
        FileType::Directory => DescriptorType::Directory,
        FileType::Symlink => DescriptorType::SymbolicLink,
        FileType::Fifo => DescriptorType::Fifo,
        FileType::Socket => DescriptorType::Socket,
        FileType::CharacterDevice => DescriptorType::CharacterDevice,
        FileType::BlockDevice => DescriptorType::BlockDevice,
        FileType::Unknown => DescriptorType::Unknown,
    }
}

pub(super) fn stat(file: &Metadata) -> DescriptorStat {
    let time = |seconds: i64, nanos: i64| {
        Some(Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanos as u32 })
    };
    DescriptorStat {
        type_: descriptor_type(FileType::from_raw_mode(file.mode())),
        link_count: file.nlink(),
        size: file.len(),
        data_access_timestamp: time(file.atime(), file.atime_nsec()),
        data_modification_timestamp: time(file.mtime(), file.mtime_nsec()),
        status_change_timestamp: time(file.ctime(), file.ctime_nsec()),
    }
}

fn hash(file: &Metadata) -> MetadataHashValue {
    MetadataHashValue { lower: file.ino(), upper: file.dev() }
}
