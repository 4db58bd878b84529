@echo off
rem scripts/test for Windows.
setlocal
call "%~dp0setup.cmd" dev
if errorlevel 1 exit /b %errorlevel%
cd /d "%~dp0.."
.venv\Scripts\python.exe -m pytest %*
exit /b %errorlevel%
