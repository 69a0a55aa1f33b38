//! Preview 1 for modules: wasmtime's own layer, with every call that takes a path or writes to a
//! file led through [`Files`] first.

mod dirents;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Metadata, MetadataExt};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::{
    self, Errno, Error, Fd, Filestat, Fstflags, Lookupflags, Oflags, Rights,
};
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::DescriptorFlags;
use wasmtime_wasi::{FsPerms, I32Exit, WasiView};
use wiggle::{GuestMemory, GuestPtr};

use self::dirents::Cursor;
use super::{Fault, Files, Time, component, descriptor, file_of, preopened, sync};
use crate::policy::Limit;
use crate::task::Task;
use crate::wasm::guest::wasi_for;
use crate::wasm::limits::{Limited, Limiter};

type Result<T, E = Error> = std::result::Result<T, E>;
type Memory<'a, 'b> = &'a mut GuestMemory<'b>;

/// The host's side of a module.
pub(crate) struct ModuleGuest {
    wasi: WasiP1Ctx,
    files: Files,
    /// For each of the guest's files and folders, its index in the resource table. wasmtime keeps
    /// the same map, but to itself.
    indices: HashMap<Fd, u32>,
    cursors: HashMap<u32, Cursor>,
    /// `/dev`, once something has been opened.
    devices: Option<Descriptor>,
    limiter: Limiter,
}

impl ModuleGuest {
    pub(in crate::wasm) fn new(task: &Arc<Task>) -> wasmtime::Result<Self> {
        let (mut wasi, mut files) = (wasi_for(task), Files::new(task));
        let preopens = files.preopens();
        wasi.allow_blocking_current_thread(true);
        for (name, handle) in &preopens {
            wasi.preopened_dir(&handle.path, name, FsPerms::ReadWrite)?;
        }
        // Left on, it would also make a guest's sleep block the thread, where no stop reaches it.
        let mut wasi = wasi.allow_blocking_current_thread(false).build_p1();

        // The first call puts the preopens in the table, in order, as descriptors 3 and up.
        wasi.fd_prestat_get(&mut GuestMemory::Unshared(&mut []), 3.into()).ok();
        let table = wasi.ctx().table;
        table.set_max_capacity(task.limits.amount(Limit::Handles));
        let found = (0..table.max_capacity() as u32)
            .filter(|index| table.get::<Descriptor>(&Resource::new_borrow(*index)).is_ok());
        let mut indices = HashMap::new();
        for (((_, handle), index), fd) in preopens.into_iter().zip(found).zip(3u32..) {
            files.handles.insert(index, handle);
            indices.insert(fd.into(), index);
        }
        Ok(Self {
            wasi,
            files,
            indices,
            cursors: HashMap::new(),
            devices: None,
            limiter: Limiter::new(&task.limits),
        })
    }

    fn table(&mut self) -> &mut ResourceTable {
        self.wasi.ctx().table
    }

    fn index(&self, fd: Fd) -> Result<u32> {
        self.indices.get(&fd).copied().ok_or(Errno::Badf.into())
    }

    /// A folder's index and a path in the guest's memory.
    fn path(&self, memory: &GuestMemory<'_>, fd: Fd, path: GuestPtr<str>) -> Result<(u32, String)> {
        Ok((self.index(fd)?, text(memory, path)?))
    }

    /// A new number for the guest and its index in the table, to hold a descriptor `like` this one.
    /// wasmtime gives out a number only for what it opens itself, so it is made to open a stand-in,
    /// with `/dev` behind the guest's `folder` for the moment.
    async fn reserve(
        &mut self,
        (folder, from): (Fd, u32),
        like: &Descriptor,
        flags: types::Fdflags,
    ) -> Result<(Fd, u32)> {
        let devices = self.devices.take().map_or_else(|| preopened("/dev".as_ref()), Ok);
        let devices = devices.map_err(Fault::from)?;
        let mut name = if let Descriptor::Dir(_) = like { *b"././" } else { *b"null" };
        // The table reuses the entry that was freed last.
        let probe = self.table().push(())?;
        let index = probe.rep();
        self.table().delete(probe)?;

        let own = std::mem::replace(descriptor(self.table(), from)?, devices);
        let (memory, name) = (&mut GuestMemory::Unshared(&mut name), GuestPtr::new((0, 4)));
        let (lookup, how, rights) = (Lookupflags::empty(), Oflags::empty(), Rights::empty());
        let new =
            self.wasi.path_open(memory, folder, lookup, name, how, rights, rights, flags).await;
        self.devices = Some(std::mem::replace(descriptor(self.table(), from)?, own));
        // wasmtime hides a want of descriptors, which a second try shows.
        let shortage = || preopened("/dev".as_ref()).err().map(|error| Fault::from(error).into());
        Ok((new.map_err(|error| shortage().unwrap_or(error))?, index))
    }

    fn charge_hole(&mut self, fd: Fd, offset: u64) -> Result<()> {
        let Some(index) = self.indices.get(&fd) else { return Ok(()) };
        Ok(self.files.charge_hole(descriptor(self.wasi.ctx().table, *index)?, offset)?)
    }

    fn forget(&mut self, fd: Fd) {
        if let Some(index) = self.indices.remove(&fd) {
            self.files.handles.remove(&index);
            self.cursors.remove(&index);
        }
    }

    /// Counts what a write to `fd` will write: wasmtime takes the first buffer that is not empty.
    fn charge(&self, memory: &GuestMemory<'_>, fd: Fd, buffers: types::CiovecArray) -> Result<()> {
        for buffer in buffers.iter().filter(|_| self.indices.contains_key(&fd)) {
            if let length @ 1.. = memory.read(buffer?)?.buf_len {
                return self.files.budget.charge(length.into()).map_err(Error::trap);
            }
        }
        Ok(())
    }
}

impl Limited for ModuleGuest {
    fn limiter(&mut self) -> &mut Limiter {
        &mut self.limiter
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied => Errno::Notcapable.into(),
            Fault::Code(code) => code.into(),
            Fault::Fatal(error) => Error::trap(error),
        }
    }
}

/// Hands calls to wasmtime's layer unchanged.
macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, memory: Memory, $($arg: $type),*) -> Result<$result> {
            self.wasi.$name(memory, $($arg),*)
        }
    )*};
    ($(async fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        async fn $name(&mut self, memory: Memory<'_, '_>, $($arg: $type),*) -> Result<$result> {
            self.wasi.$name(memory, $($arg),*).await
        }
    )*};
}

impl WasiSnapshotPreview1 for ModuleGuest {
    async fn path_open(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        lookup: Lookupflags,
        path: GuestPtr<str>,
        open: Oflags,
        rights: Rights,
        _inherited: Rights,
        flags: types::Fdflags,
    ) -> Result<Fd> {
        let (from, path) = self.path(memory, fd, path)?;
        if let Descriptor::File(_) = descriptor(self.table(), from)? {
            return Err(Errno::Notdir.into());
        }
        let mut wanted = DescriptorFlags::empty();
        for (flag, right) in
            [(DescriptorFlags::READ, Rights::FD_READ), (DescriptorFlags::WRITE, Rights::FD_WRITE)]
        {
            if rights.contains(right) {
                wanted |= flag;
            }
        }
        let (opened, handle) =
            self.files.open((from, &path), follows(lookup), open.into(), wanted).await?;
        let (new, index) = self.reserve((fd, from), &opened, flags).await?;
        *descriptor(self.table(), index)? = opened;
        self.files.handles.insert(index, handle);
        self.indices.insert(new, index);
        Ok(new)
    }

    async fn path_filestat_get(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        lookup: Lookupflags,
        path: GuestPtr<str>,
    ) -> Result<Filestat> {
        let (from, path) = self.path(memory, fd, path)?;
        Ok(filestat(&self.files.stat(from, &path, follows(lookup)).await?))
    }

    async fn path_filestat_set_times(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        lookup: Lookupflags,
        path: GuestPtr<str>,
        access: u64,
        modification: u64,
        flags: Fstflags,
    ) -> Result<()> {
        let time = |nanos, given, now| match (flags.contains(given), flags.contains(now)) {
            (true, true) => Err(Errno::Inval),
            (true, false) => Ok(Time::At(Duration::from_nanos(nanos))),
            (false, true) => Ok(Time::Now),
            (false, false) => Ok(Time::Keep),
        };
        let times = [
            time(access, Fstflags::ATIM, Fstflags::ATIM_NOW)?,
            time(modification, Fstflags::MTIM, Fstflags::MTIM_NOW)?,
        ];
        let (from, path) = self.path(memory, fd, path)?;
        Ok(self.files.set_times(from, &path, follows(lookup), times).await?)
    }

    async fn path_create_directory(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        path: GuestPtr<str>,
    ) -> Result<()> {
        let (from, path) = self.path(memory, fd, path)?;
        Ok(self.files.create_folder(from, &path).await?)
    }

    async fn path_remove_directory(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        path: GuestPtr<str>,
    ) -> Result<()> {
        let (from, path) = self.path(memory, fd, path)?;
        Ok(self.files.remove_folder(from, &path).await?)
    }

    async fn path_unlink_file(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        path: GuestPtr<str>,
    ) -> Result<()> {
        let (from, path) = self.path(memory, fd, path)?;
        Ok(self.files.remove_file(from, &path).await?)
    }

    async fn path_readlink(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        path: GuestPtr<str>,
        buffer: GuestPtr<u8>,
        size: u32,
    ) -> Result<u32> {
        let (from, path) = self.path(memory, fd, path)?;
        let target = self.files.read_link(from, &path).await?;
        let length = size.min(target.len() as u32);
        memory.copy_from_slice(&target.as_bytes()[..length as usize], buffer.as_array(length))?;
        Ok(length)
    }

    async fn path_symlink(
        &mut self,
        memory: Memory<'_, '_>,
        target: GuestPtr<str>,
        fd: Fd,
        path: GuestPtr<str>,
    ) -> Result<()> {
        let (target, (from, path)) = (text(memory, target)?, self.path(memory, fd, path)?);
        Ok(self.files.symlink(&target, from, &path).await?)
    }

    async fn path_link(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        lookup: Lookupflags,
        old: GuestPtr<str>,
        new_fd: Fd,
        new: GuestPtr<str>,
    ) -> Result<()> {
        if follows(lookup) {
            return Err(Errno::Inval.into());
        }
        let (old, new) = (self.path(memory, fd, old)?, self.path(memory, new_fd, new)?);
        Ok(self.files.hard_link((old.0, &old.1), (new.0, &new.1)).await?)
    }

    async fn path_rename(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        old: GuestPtr<str>,
        new_fd: Fd,
        new: GuestPtr<str>,
    ) -> Result<()> {
        let (old, new) = (self.path(memory, fd, old)?, self.path(memory, new_fd, new)?);
        Ok(self.files.rename((old.0, &old.1), (new.0, &new.1)).await?)
    }

    async fn fd_readdir(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        buffer: GuestPtr<u8>,
        size: u32,
        cookie: u64,
    ) -> Result<u32> {
        let index = self.index(fd)?;
        let mut cursor = match self.cursors.remove(&index).filter(|cursor| cursor.can_reach(cookie))
        {
            Some(cursor) => cursor,
            None => {
                let folder = file_of(self.table(), index)?;
                Cursor::new(self.files.list(index, &folder).await?, &folder)?
            }
        };
        let bytes = cursor.read(&self.files, cookie, size as usize)?;
        self.cursors.insert(index, cursor);
        memory.copy_from_slice(&bytes, buffer.as_array(bytes.len() as u32))?;
        Ok(bytes.len() as u32)
    }

    async fn fd_filestat_get(&mut self, memory: Memory<'_, '_>, fd: Fd) -> Result<Filestat> {
        let Ok(index) = self.index(fd) else { return self.wasi.fd_filestat_get(memory, fd).await };
        Ok(filestat(&Metadata::from_file(&*file_of(self.table(), index)?).map_err(Fault::from)?))
    }

    async fn fd_filestat_set_times(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        access: u64,
        modification: u64,
        flags: Fstflags,
    ) -> Result<()> {
        self.files.permit_setting_times(self.index(fd)?).await?;
        self.wasi.fd_filestat_set_times(memory, fd, access, modification, flags).await
    }

    async fn fd_filestat_set_size(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        size: u64,
    ) -> Result<()> {
        let index = self.index(fd)?;
        let file = file_of(self.table(), index)?;
        self.files.charge_resize(&file, size)?;
        self.wasi.fd_filestat_set_size(memory, fd, size).await
    }

    async fn fd_write(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        buffers: types::CiovecArray,
    ) -> Result<u32> {
        self.charge(memory, fd, buffers)?;
        self.wasi.fd_write(memory, fd, buffers).await
    }

    async fn fd_pwrite(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        buffers: types::CiovecArray,
        offset: u64,
    ) -> Result<u32> {
        self.charge(memory, fd, buffers)?;
        self.charge_hole(fd, offset)?;
        self.wasi.fd_pwrite(memory, fd, buffers, offset).await
    }

    async fn fd_seek(
        &mut self,
        memory: Memory<'_, '_>,
        fd: Fd,
        offset: i64,
        whence: types::Whence,
    ) -> Result<u64> {
        let position = self.wasi.fd_seek(memory, fd, offset, whence).await?;
        self.charge_hole(fd, position).map(|()| position)
    }

    async fn fd_sync(&mut self, _: Memory<'_, '_>, fd: Fd) -> Result<()> {
        let index = self.index(fd)?;
        Ok(sync(file_of(self.table(), index)?).await?)
    }

    async fn fd_datasync(&mut self, memory: Memory<'_, '_>, fd: Fd) -> Result<()> {
        self.fd_sync(memory, fd).await
    }

    async fn fd_close(&mut self, memory: Memory<'_, '_>, fd: Fd) -> Result<()> {
        self.forget(fd);
        self.wasi.fd_close(memory, fd).await
    }

    async fn fd_renumber(&mut self, memory: Memory<'_, '_>, from: Fd, to: Fd) -> Result<()> {
        self.wasi.fd_renumber(memory, from, to).await?;
        let moved = self.indices.remove(&from);
        self.forget(to);
        self.indices.extend(moved.map(|index| (to, index)));
        Ok(())
    }

    /// wasmtime traps on codes from 126 up. Here a program's own code is kept, as a shell would.
    fn proc_exit(&mut self, _: Memory, code: u32) -> wasmtime::Error {
        I32Exit(code as i32).into()
    }

    fn set_hostcall_fuel(&mut self, fuel: usize) {
        self.wasi.set_hostcall_fuel(fuel);
    }

    forward! {
        fn args_get(pointers: GuestPtr<GuestPtr<u8>>, text: GuestPtr<u8>) -> ();
        fn args_sizes_get() -> (u32, u32);
        fn environ_get(pointers: GuestPtr<GuestPtr<u8>>, text: GuestPtr<u8>) -> ();
        fn environ_sizes_get() -> (u32, u32);
        fn clock_res_get(clock: types::Clockid) -> u64;
        fn clock_time_get(clock: types::Clockid, precision: u64) -> u64;
        fn fd_allocate(fd: Fd, offset: u64, length: u64) -> ();
        fn fd_fdstat_set_flags(fd: Fd, flags: types::Fdflags) -> ();
        fn fd_fdstat_set_rights(fd: Fd, rights: Rights, inherited: Rights) -> ();
        fn fd_prestat_get(fd: Fd) -> types::Prestat;
        fn fd_prestat_dir_name(fd: Fd, buffer: GuestPtr<u8>, size: u32) -> ();
        fn fd_tell(fd: Fd) -> u64;
        fn proc_raise(signal: types::Signal) -> ();
        fn sched_yield() -> ();
        fn random_get(buffer: GuestPtr<u8>, size: u32) -> ();
        fn sock_accept(fd: Fd, flags: types::Fdflags) -> Fd;
        fn sock_recv(fd: Fd, buffers: types::IovecArray, flags: types::Riflags) -> (u32, types::Roflags);
        fn sock_send(fd: Fd, buffers: types::CiovecArray, flags: types::Siflags) -> u32;
        fn sock_shutdown(fd: Fd, how: types::Sdflags) -> ();
    }

    forward! {
        async fn fd_advise(fd: Fd, offset: u64, length: u64, advice: types::Advice) -> ();
        async fn fd_fdstat_get(fd: Fd) -> types::Fdstat;
        async fn fd_read(fd: Fd, buffers: types::IovecArray) -> u32;
        async fn fd_pread(fd: Fd, buffers: types::IovecArray, offset: u64) -> u32;
        async fn poll_oneoff(wanted: GuestPtr<types::Subscription>, events: GuestPtr<types::Event>, count: u32) -> u32;
    }
}

fn text(memory: &GuestMemory<'_>, text: GuestPtr<str>) -> Result<String> {
    if text.len() > 1 << 16 {
        return Err(Errno::Nametoolong.into());
    }
    Ok(memory.as_cow_str(text)?.into_owned())
}

fn follows(lookup: Lookupflags) -> bool {
    lookup.contains(Lookupflags::SYMLINK_FOLLOW)
}

fn filestat(file: &Metadata) -> Filestat {
    let stat = component::stat(file);
    let nanos = |time: Option<Datetime>| time.and_then(|time| time.try_into().ok()).unwrap_or(0);
    Filestat {
        dev: file.dev(),
        ino: file.ino(),
        filetype: stat.type_.try_into().unwrap_or(types::Filetype::Unknown),
        nlink: stat.link_count,
        size: stat.size,
        atim: nanos(stat.data_access_timestamp),
        mtim: nanos(stat.data_modification_timestamp),
        ctim: nanos(stat.status_change_timestamp),
    }
}
