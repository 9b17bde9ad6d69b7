//! The little of OpenCL that the tests need, with every call waited for.
#![allow(unsafe_code, reason = "this is the edge to OpenCL")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use bytemuck::Pod;
use itertools::Itertools;
use opencl_sys as cl;

use crate::model::ClDevice;
use crate::source::opencl;
use crate::source::opencl::dispatch::{ClError, Device, Object, call, check, info};

pub const WORD: u64 = 4;

/// An object that is released when it is dropped.
struct Owned {
    object: Object,
    release: unsafe fn(Object) -> i32,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and `release` is the call for its kind.
        unsafe { (self.release)(self.object) };
    }
}

impl Owned {
    fn raw(&self) -> *mut c_void {
        self.object.raw()
    }
}

/// Makes an object with a call whose last argument, left out here, receives the status.
macro_rules! create {
    ($owner:expr, $name:ident($($argument:expr),*), $release:ident) => {
        Object::create(|status| call!($owner, $name($($argument,)* status))).map(|object| Owned {
            object,
            release: |object| call!(object, $release(object.raw())),
        })
    };
}

/// Queues a command and waits for it. Its first and last three arguments are left out here.
macro_rules! carry_out {
    ($queue:expr, $name:ident($($argument:expr),*)) => {{
        let queue = $queue.commands.object;
        let event = Object::create(|status| {
            let mut event = null_mut();
            *status = call!(queue, $name(queue.raw(), $($argument,)* 0, null(), &mut event));
            event
        });
        event.and_then(|event| Event::wait_for(event))
    }};
}

/// One device and its queue.
pub struct ClQueue {
    device: Device,
    commands: Owned,
    programs: RefCell<HashMap<Code, Owned>>,
    context: Rc<Owned>,
    /// Work-items in each group: a power of two up to 256.
    pub group_size: u64,
    pub compute_units: u64,
}

pub struct Buffer {
    memory: Owned,
    pub bytes: u64,
}

pub struct Kernel(Owned);

/// A command that has ended.
struct Event(Owned);

pub enum Arg<'a> {
    Buffer(&'a Buffer),
    Bytes(&'a [u8]),
}

impl<'a> Arg<'a> {
    pub fn value(value: &'a impl Pod) -> Self {
        Self::Bytes(bytemuck::bytes_of(value))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Code {
    OpenCl { sources: Vec<&'static str>, options: String },
    Ptx(String),
}

/// The compiler's log.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BuildError(String);

impl ClQueue {
    pub fn open(wanted: &ClDevice) -> Result<Self> {
        Self::open_together([wanted]).map(|[queue]| queue)
    }

    /// Queues that share one context, and so their buffers. The devices are of one driver.
    pub fn open_together<const N: usize>(wanted: [&ClDevice; N]) -> Result<[Self; N]> {
        let present = opencl::devices(&wanted[0].icd).context("its OpenCL driver")?;
        let find = |wanted: &ClDevice| {
            let found = present.iter().find(|(_, found)| found.is(wanted));
            found.map(|&(device, _)| device).context("OpenCL no longer lists the device")
        };
        let devices: Vec<Device> = wanted.into_iter().map(find).try_collect()?;
        let ids = devices.iter().map(|device| device.object().raw()).collect_vec();
        // SAFETY: the list holds `N` devices of the driver that is called.
        let context = unsafe {
            create!(
                devices[0].object(),
                clCreateContext(null(), N as u32, ids.as_ptr(), None, null_mut()),
                clReleaseContext
            )
        };
        let context = Rc::new(context.context("cannot make an OpenCL context")?);
        let queues: Vec<_> =
            devices.into_iter().map(|device| Self::new(device, &context)).try_collect()?;
        queues.into_iter().collect_array().context("a device has no queue")
    }

    fn new(device: Device, context: &Rc<Owned>) -> Result<Self> {
        let largest: usize = opencl::query(device, cl::CL_DEVICE_MAX_WORK_GROUP_SIZE).unwrap_or(1);
        let units: u32 = opencl::query(device, cl::CL_DEVICE_MAX_COMPUTE_UNITS).unwrap_or(1);
        let (id, timed) = (device.object().raw(), cl::CL_QUEUE_PROFILING_ENABLE);
        // SAFETY: the device belongs to this context.
        let commands = unsafe {
            create!(
                context.object,
                clCreateCommandQueue(context.raw(), id, timed),
                clReleaseCommandQueue
            )
        }?;
        Ok(Self {
            device,
            commands,
            programs: RefCell::default(),
            context: context.clone(),
            group_size: 1 << largest.clamp(1, 256).ilog2(),
            compute_units: units.max(1).into(),
        })
    }

    pub fn query<T: Pod>(&self, name: u32) -> Option<T> {
        opencl::query(self.device, name)
    }

    /// Only NVIDIA's devices have one.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        let major = self.query(cl::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
        major.zip(self.query(cl::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV))
    }

    pub fn kernel(&self, code: &Code, name: &str) -> Result<Kernel> {
        let mut programs = self.programs.borrow_mut();
        if !programs.contains_key(code) {
            let program = self.build(code).with_context(|| format!("cannot build {name}"))?;
            programs.insert(code.clone(), program);
        }
        let (program, name) = (&programs[code], CString::new(name)?);
        // SAFETY: the program is built, and the name is a C string.
        let kernel = unsafe {
            create!(program.object, clCreateKernel(program.raw(), name.as_ptr()), clReleaseKernel)
        };
        Ok(Kernel(kernel?))
    }

    fn build(&self, code: &Code) -> Result<Owned> {
        let (program, options) = match code {
            Code::OpenCl { sources, options } => (self.program_of_source(sources)?, &**options),
            Code::Ptx(text) => (self.program_of_binary(&CString::new(&**text)?)?, ""),
        };
        let (object, id, options) =
            (program.object, self.device.object().raw(), CString::new(options)?);
        // SAFETY: the list is of one device of the program's context, and the call blocks.
        let status = unsafe {
            call!(object, clBuildProgram(object.raw(), 1, &id, options.as_ptr(), None, null_mut()))
        };
        if let Err(error) = check(status) {
            let name = cl::CL_PROGRAM_BUILD_LOG;
            // SAFETY: `info` gives a buffer of the size that it states.
            let log = info(|room, out, size| unsafe {
                call!(object, clGetProgramBuildInfo(object.raw(), id, name, room, out, size))
            });
            let log = log.unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            bail!(BuildError(format!("{error}: {}", log.trim_end_matches('\0'))));
        }
        Ok(program)
    }

    fn program_of_source(&self, sources: &[&str]) -> Result<Owned, ClError> {
        let (context, count) = (self.context.object, sources.len() as u32);
        let mut texts = sources.iter().map(|text| text.as_ptr().cast()).collect_vec();
        let lengths = sources.iter().map(|text| text.len()).collect_vec();
        // SAFETY: both lists have `count` entries.
        unsafe {
            create!(
                context,
                clCreateProgramWithSource(
                    context.raw(),
                    count,
                    texts.as_mut_ptr(),
                    lengths.as_ptr()
                ),
                clReleaseProgram
            )
        }
    }

    fn program_of_binary(&self, text: &CString) -> Result<Owned, ClError> {
        let (context, id) = (self.context.object, self.device.object().raw());
        let (mut binary, length) = (text.as_ptr().cast(), text.as_bytes_with_nul().len());
        // SAFETY: each list has one entry.
        unsafe {
            create!(
                context,
                clCreateProgramWithBinary(context.raw(), 1, &id, &length, &mut binary, null_mut()),
                clReleaseProgram
            )
        }
    }

    pub fn buffer(&self, bytes: u64) -> Result<Buffer> {
        self.buffer_with(bytes, cl::CL_MEM_READ_WRITE)
    }

    fn buffer_with(&self, bytes: u64, flags: u64) -> Result<Buffer> {
        let (context, length) = (self.context.object, usize::try_from(bytes)?);
        // SAFETY: no host pointer is given.
        let memory = unsafe {
            create!(
                context,
                clCreateBuffer(context.raw(), flags, length, null_mut()),
                clReleaseMemObject
            )
        };
        Ok(Buffer {
            memory: memory.with_context(|| format!("cannot allocate {bytes} bytes"))?,
            bytes,
        })
    }

    pub fn buffer_of(&self, words: &[u32]) -> Result<Buffer> {
        let buffer = self.buffer(size_of_val(words) as u64)?;
        self.write(&buffer, 0, words)?;
        Ok(buffer)
    }

    /// Lends `work` page-locked host memory, which the device can reach directly.
    pub fn with_pinned<T>(&self, bytes: u64, work: impl FnOnce(&mut [u32]) -> T) -> Result<T> {
        let buffer = self.buffer_with(bytes, cl::CL_MEM_ALLOC_HOST_PTR)?;
        let (queue, memory) = (self.commands.object, buffer.memory.raw());
        let (access, length) = (cl::CL_MAP_READ | cl::CL_MAP_WRITE, usize::try_from(bytes)?);
        let mut status = cl::CL_SUCCESS;
        // SAFETY: a blocking map yields `length` aligned bytes, which are zeroed before they
        // become a slice and stay valid until the unmap, after `work` has given the slice up.
        unsafe {
            let mapped = call!(
                queue,
                clEnqueueMapBuffer(
                    queue.raw(),
                    memory,
                    cl::CL_BLOCKING,
                    access,
                    0,
                    length,
                    0,
                    null(),
                    null_mut(),
                    &mut status
                )
            );
            check(status)?;
            mapped.cast::<u8>().write_bytes(0, length);
            let result =
                work(std::slice::from_raw_parts_mut(mapped.cast(), length / WORD as usize));
            carry_out!(self, clEnqueueUnmapMemObject(memory, mapped))?;
            Ok(result)
        }
    }

    pub fn write(&self, buffer: &Buffer, offset: u64, words: &[u32]) -> Result<()> {
        let (memory, offset) = (buffer.memory.raw(), usize::try_from(offset)?);
        let (length, from) = (size_of_val(words), words.as_ptr().cast());
        // SAFETY: the call blocks, so the slice outlives it; the driver checks the range.
        unsafe {
            carry_out!(self, clEnqueueWriteBuffer(memory, cl::CL_BLOCKING, offset, length, from))
        }?;
        Ok(())
    }

    pub fn read(&self, buffer: &Buffer, offset: u64, words: &mut [u32]) -> Result<()> {
        let (memory, offset) = (buffer.memory.raw(), usize::try_from(offset)?);
        let (length, to) = (size_of_val(words), words.as_mut_ptr().cast());
        // SAFETY: the call blocks, so the slice outlives it; the driver checks the range.
        unsafe {
            carry_out!(self, clEnqueueReadBuffer(memory, cl::CL_BLOCKING, offset, length, to))
        }?;
        Ok(())
    }

    pub fn copy(&self, from: &Buffer, to: &Buffer) -> Result<()> {
        let (length, from, to) = (usize::try_from(from.bytes)?, from.memory.raw(), to.memory.raw());
        // SAFETY: both buffers are live, and the driver checks the ranges.
        unsafe { carry_out!(self, clEnqueueCopyBuffer(from, to, 0, 0, length)) }?;
        Ok(())
    }

    /// Runs `groups` work-groups to their end, and returns the device's own timing of them.
    pub fn launch(&self, kernel: &Kernel, groups: u64, arguments: &[Arg<'_>]) -> Result<Duration> {
        let (local, global) =
            (self.group_size as usize, usize::try_from(groups * self.group_size)?);
        let started = Instant::now();
        for (index, argument) in (0..).zip(arguments) {
            kernel.set(index, argument)?;
        }
        // SAFETY: the kernels are this module's own, and stay within the buffers that their
        // callers size from the same number of groups.
        let event = unsafe {
            carry_out!(self, clEnqueueNDRangeKernel(kernel.0.raw(), 1, null(), &global, &local))
        }?;
        let start = event.nanoseconds(cl::CL_PROFILING_COMMAND_START)?;
        let end = event.nanoseconds(cl::CL_PROFILING_COMMAND_END)?;
        Ok(believable(Duration::from_nanos(end.saturating_sub(start)), started.elapsed()))
    }
}

impl Kernel {
    fn set(&self, index: u32, argument: &Arg<'_>) -> Result<(), ClError> {
        let bytes = match *argument {
            Arg::Buffer(buffer) => &buffer.memory.raw().expose_provenance().to_ne_bytes(),
            Arg::Bytes(bytes) => bytes,
        };
        let (kernel, value) = (self.0.object, bytes.as_ptr().cast());
        // SAFETY: the driver checks the size, and copies the value.
        check(unsafe { call!(kernel, clSetKernelArg(kernel.raw(), index, bytes.len(), value)) })
    }
}

impl Event {
    /// Even a blocking write may return as soon as the driver has its own copy.
    ///
    /// # Safety
    /// The object must be an event that has no other owner.
    unsafe fn wait_for(object: Object) -> Result<Self, ClError> {
        // SAFETY: it is an event, and the list has one entry.
        unsafe {
            let event =
                Owned { object, release: |event| call!(event, clReleaseEvent(event.raw())) };
            check(call!(object, clWaitForEvents(1, &object.raw())))?;
            Ok(Self(event))
        }
    }

    fn nanoseconds(&self, name: u32) -> Result<u64, ClError> {
        let (event, mut time) = (self.0.object, 0u64);
        let (size, out) = (size_of_val(&time), (&raw mut time).cast());
        // SAFETY: `out` has room for `size` bytes.
        check(unsafe {
            call!(event, clGetEventProfilingInfo(event.raw(), name, size, out, null_mut()))
        })?;
        Ok(time)
    }
}

/// The device's time for a launch, or the host's where a driver only pretends to keep time.
fn believable(on_device: Duration, on_host: Duration) -> Duration {
    let possible = Duration::from_nanos(100)..=2 * on_host;
    if possible.contains(&on_device) { on_device } else { on_host }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_time_is_not_used() {
        let time = |nanos| believable(Duration::from_nanos(nanos), Duration::from_nanos(9000));
        assert_eq!(
            [0, 1, 4000, 1 << 40].map(|nanos| time(nanos).as_nanos()),
            [9000, 9000, 4000, 9000]
        );
    }
}
